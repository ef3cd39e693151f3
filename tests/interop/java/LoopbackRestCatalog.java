package org.apache.iceberg.rest;

import java.net.InetSocketAddress;
import java.util.HashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/**
 * Serves Apache's REST catalog fixture on 127.0.0.1. The fixture's own main class listens on every
 * interface, with no login.
 *
 * <p>Arguments: the port, then catalog properties as key=value.
 */
public class LoopbackRestCatalog {
  public static void main(String[] args) throws Exception {
    var properties = new HashMap<String, String>();
    for (int i = 1; i < args.length; i++) {
      var pair = args[i].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var catalog =
        CatalogUtil.buildIcebergCatalog(
            properties.get(RESTCatalogServer.CATALOG_NAME), properties, new Configuration());
    var adapter =
        new RESTServerCatalogAdapter(new RESTCatalogServer.CatalogContext(catalog, properties));

    var context = new ServletContextHandler(ServletContextHandler.NO_SESSIONS);
    context.addServlet(new ServletHolder(new RESTCatalogServlet(adapter)), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
