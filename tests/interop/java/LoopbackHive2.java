import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TSaslServerTransport;
import org.apache.thrift.transport.TServerSocket;

/**
 * Serves Hive Metastore 2.3 on 127.0.0.1. Its own main class listens on every interface.
 *
 * <p>Arguments: the port, and a second one that demands SASL, as a metastore with Kerberos does.
 * Settings are system properties.
 */
public class LoopbackHive2 {
  public static void main(String[] args) throws Exception {
    var conf = new HiveConf();
    // The tables of the locks, which DataNucleus does not create.
    TxnDbUtil.prepDb(conf);
    var handler = new HiveMetaStore.HMSHandler("metastore", conf, false);
    var processor = new TUGIBasedProcessor<>(RetryingHMSHandler.getProxy(conf, handler, false));

    var sasl = new TSaslServerTransport.Factory("GSSAPI", "hive", "localhost", null, null);
    new Thread(new TThreadPoolServer(on(args[1]).processor(processor).transportFactory(sasl))::serve)
        .start();
    var plain = new TUGIContainingTransport.Factory();
    new TThreadPoolServer(on(args[0]).processor(processor).transportFactory(plain)).serve();
  }

  private static TThreadPoolServer.Args on(String port) throws Exception {
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(port));
    return new TThreadPoolServer.Args(new TServerSocket(address));
  }
}
