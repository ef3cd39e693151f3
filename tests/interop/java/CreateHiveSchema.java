import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Creates the Derby database of Hive Metastore 4.
 *
 * <p>Arguments: Hive's schema script for Derby, and the folder of the database.
 */
public class CreateHiveSchema {
  public static void main(String[] args) throws Exception {
    var script =
        Files.readString(Path.of(args[0]))
            .replaceAll("--.*", "")
            // Derby cannot compare CLOBs, which a commit with an expected value needs.
            .replaceFirst("(\"TABLE_PARAMS\" \\(.*\"PARAM_VALUE\") CLOB", "$1 VARCHAR(32672)");
    var url = "jdbc:derby:" + args[1];
    try (var connection = DriverManager.getConnection(url + ";create=true")) {
      connection.setAutoCommit(false);
      for (var statement : script.strip().split(";")) {
        connection.createStatement().execute(statement);
      }
      connection.commit();
    }
    try {
      DriverManager.getConnection(url + ";shutdown=true");
    } catch (SQLException expected) {
      // This is how Derby reports that it has shut down.
    }
  }
}
