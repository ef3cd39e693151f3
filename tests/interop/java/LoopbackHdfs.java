import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/**
 * Serves HDFS on 127.0.0.1, with one data node, and creates the file `ready` once that has joined.
 *
 * <p>Arguments: the name node's port, and that of its WebHDFS.
 */
public class LoopbackHdfs {
  public static void main(String[] args) throws Exception {
    var conf = new Configuration();
    conf.setBoolean("dfs.permissions.enabled", false);
    // A write through WebHDFS would often wait 400 ms for the data node's report.
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 10);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 12);
    new MiniDFSCluster.Builder(conf, new File("dfs").getAbsoluteFile())
        .nameNodePort(Integer.parseInt(args[0]))
        .nameNodeHttpPort(Integer.parseInt(args[1]))
        .build();
    Files.createFile(Path.of("ready"));
    Thread.currentThread().join();
  }
}
