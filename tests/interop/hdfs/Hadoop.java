import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import javax.management.ObjectName;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.shaded.org.apache.avro.file.DataFileStream;
import org.apache.hadoop.shaded.org.apache.avro.generic.GenericDatumReader;
import org.apache.hadoop.shaded.org.apache.avro.generic.GenericRecord;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * A whole HDFS cluster in one process, as DIR/core-site.xml describes it, with Hadoop's own client.
 * It answers each command on standard input with one line, and ends when that input does.
 */
public final class Hadoop {
    private static final StateChangeRequestInfo BY_USER = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);

    private final Configuration conf = new HdfsConfiguration();
    private final List<NameNode> nameNodes = new ArrayList<>();
    private final List<DataNode> dataNodes = new ArrayList<>();
    private final DistributedFileSystem fs;

    private Hadoop(File dir) throws Exception {
        conf.addResource(new Path(new File(dir, "core-site.xml").toURI()));
        UserGroupInformation.setConfiguration(conf);
        DefaultMetricsSystem.setMiniClusterMode(true);
        String[] ids = conf.getStrings("dfs.ha.namenodes.logs", "");
        for (String id : ids) {
            Configuration own = new HdfsConfiguration(conf);
            File names = new File(dir, "names-" + id);
            own.set("dfs.namenode.name.dir", names.toURI().toString());
            if (ids.length > 1) {
                own.set("dfs.ha.namenode.id", id);
                own.set("dfs.nameservice.id", "logs");
            }
            if (!names.exists() && nameNodes.isEmpty()) {
                NameNode.format(new HdfsConfiguration(own));
                if (ids.length > 1) {
                    FileSystem local = FileSystem.getLocal(conf).getRaw();
                    FileUtil.copy(names, local, new Path(dir.toString(), "names-" + ids[1]), false, conf);
                }
            }
            nameNodes.add(NameNode.createNameNode(new String[0], own));
        }
        if (ids.length > 1) {
            nameNodes.get(0).getRpcServer().transitionToActive(BY_USER);
        }
        while (dataNodes.size() < conf.getInt("test.datanodes", 1)) {
            Configuration own = new HdfsConfiguration(conf);
            own.set("dfs.datanode.data.dir", new File(dir, "data-" + dataNodes.size()).toURI().toString());
            dataNodes.add(DataNode.createDataNode(new String[0], own));
        }
        while (!dataNodes.stream().allMatch(DataNode::isDatanodeFullyStarted)
                || nameNodes.stream().anyMatch(NameNode::isInSafeMode)) {
            Thread.sleep(50);
        }
        fs = (DistributedFileSystem) FileSystem.get(conf);
        fs.setPermission(new Path("/"), new FsPermission((short) 0777));
    }

    public static void main(String[] arguments) {
        try {
            Hadoop hadoop = new Hadoop(new File(arguments[0]));
            System.out.println("ready");
            BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
            for (String line; (line = commands.readLine()) != null; ) {
                System.out.println(hadoop.run(line.split(" ")));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }

    private Object run(String[] words) throws Exception {
        switch (words[0]) {
            case "list":
                List<String> paths = new ArrayList<>();
                for (FileStatus file : files(words[1])) {
                    paths.add(file.getPath().toUri().getPath() + "," + file.getOwner());
                }
                return String.join(" ", paths);
            case "read":
                try (OutputStream out = new BufferedOutputStream(new FileOutputStream(words[2]))) {
                    for (FileStatus file : files(words[1])) {
                        read(file.getPath(), out);
                    }
                }
                return "done";
            case "failover":
                nameNodes.get(0).getRpcServer().transitionToStandby(BY_USER);
                nameNodes.get(1).getRpcServer().transitionToActive(BY_USER);
                return "done";
            case "stop-datanode":
                dataNodes.remove(0).shutdown();
                return "done";
            case "erasure-code":
                fs.mkdirs(new Path(words[1]));
                fs.enableErasureCodingPolicy("XOR-2-1-1024k");
                fs.setErasureCodingPolicy(new Path(words[1]), "XOR-2-1-1024k");
                return "done";
            case "encrypt":
                KeyProvider keys = nameNodes.get(0).getNamesystem().getProvider();
                keys.createKey("key", KeyProvider.options(conf));
                keys.flush();
                fs.mkdirs(new Path(words[1]));
                fs.createEncryptionZone(new Path(words[1]), "key");
                return "done";
            case "touch":
                fs.create(new Path(words[1])).close();
                return "done";
            case "limit-names":
                fs.mkdirs(new Path(words[1]));
                fs.setQuota(new Path(words[1]), Long.parseLong(words[2]), Long.MAX_VALUE);
                return "done";
            case "fsyncs":
                var server = ManagementFactory.getPlatformMBeanServer();
                long count = 0;
                for (var name : server.queryNames(new ObjectName("Hadoop:name=DataNodeActivity*,*"), null)) {
                    count += (Long) server.getAttribute(name, "FsyncCount");
                }
                return count;
            default:
                throw new IllegalArgumentException(words[0]);
        }
    }

    private List<FileStatus> files(String dir) throws IOException {
        List<FileStatus> files = new ArrayList<>();
        if (fs.exists(new Path(dir))) {
            for (RemoteIterator<LocatedFileStatus> all = fs.listFiles(new Path(dir), true); all.hasNext(); ) {
                files.add(all.next());
            }
        }
        return files;
    }

    /** Writes a closed file's contents, decompressed; of a file of records, each body and a newline. */
    private void read(Path path, OutputStream out) throws IOException {
        if (!fs.isFileClosed(path)) {
            throw new IOException(path + " is still open");
        }
        String magic;
        try (InputStream in = fs.open(path)) {
            magic = new String(in.readNBytes(3), "ISO-8859-1");
        }
        switch (magic) {
            case "SEQ" -> readSequenceFile(path, out);
            case "Obj" -> readAvroEvents(path, out);
            default -> {
                CompressionCodec codec = new CompressionCodecFactory(conf).getCodec(path);
                try (InputStream in = codec == null ? fs.open(path) : codec.createInputStream(fs.open(path))) {
                    in.transferTo(out);
                }
            }
        }
    }

    private void readAvroEvents(Path path, OutputStream out) throws IOException {
        try (var events = new DataFileStream<>(fs.open(path), new GenericDatumReader<GenericRecord>())) {
            for (GenericRecord event : events) {
                ByteBuffer body = (ByteBuffer) event.get("body");
                out.write(body.array(), body.position(), body.remaining());
                out.write('\n');
            }
        }
    }

    private void readSequenceFile(Path path, OutputStream out) throws IOException {
        try (SequenceFile.Reader reader = new SequenceFile.Reader(conf, SequenceFile.Reader.file(path))) {
            Object value = ReflectionUtils.newInstance(reader.getValueClass(), conf);
            while (reader.next(new LongWritable(), (Writable) value)) {
                BinaryComparable bytes = (BinaryComparable) value;
                out.write(bytes.getBytes(), 0, bytes.getLength());
                out.write('\n');
            }
        }
    }
}
