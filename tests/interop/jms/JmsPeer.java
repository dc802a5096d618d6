import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.Destination;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.activemq.artemis.api.core.QueueConfiguration;
import org.apache.activemq.artemis.api.core.RoutingType;
import org.apache.activemq.artemis.api.core.SimpleString;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.config.impl.SecurityConfiguration;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.ActiveMQServers;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.settings.impl.AddressSettings;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;
import org.apache.activemq.artemis.spi.core.security.jaas.InVMLoginModule;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.security.AuthenticationUser;
import org.apache.activemq.security.SimpleAuthenticationPlugin;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/** Runs a broker, and feeds it with its own JMS client on the orders that come on standard input. */
public final class JmsPeer {
    private static final String USER = "pat";
    private static final String PASSWORD = "secret";

    private JmsPeer() { }

    /** The arguments are the product, and its addresses for its own protocol, AMQP and AMQP over TLS. */
    public static void main(String[] arguments) {
        try {
            var factory = arguments[0].equals("classic") ? classic(arguments) : artemis(arguments);
            var connection = factory.createConnection(USER, PASSWORD);
            connection.start();
            Session session = connection.createSession(Session.SESSION_TRANSACTED);
            var orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            System.out.println("done");
            for (String order; (order = orders.readLine()) != null; System.out.println("done")) {
                obey(factory, session, order.split(" "));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static ConnectionFactory classic(String[] addresses) throws Exception {
        System.setProperty("javax.net.ssl.keyStore", "server.p12");
        System.setProperty("javax.net.ssl.keyStorePassword", "changeit");
        var broker = new BrokerService();
        broker.setUseJmx(false);
        // By default it syncs for each acknowledgement. A kill loses nothing that it has written either way.
        ((KahaDBPersistenceAdapter) broker.getPersistenceAdapter()).setJournalDiskSyncStrategy("periodic");
        var users = List.of(new AuthenticationUser(USER, PASSWORD, "all"));
        broker.setPlugins(new BrokerPlugin[] {new SimpleAuthenticationPlugin(users)});
        broker.addConnector("tcp://" + addresses[1]);
        broker.addConnector("amqp://" + addresses[2]);
        broker.addConnector("amqp+ssl://" + addresses[3]);
        broker.start();
        return new org.apache.activemq.ActiveMQConnectionFactory("tcp://" + addresses[1]);
    }

    private static ConnectionFactory artemis(String[] addresses) throws Exception {
        String tls = "&sslEnabled=true&keyStorePath=server.p12&keyStorePassword=changeit";
        var config = new ConfigurationImpl().setJMXManagementEnabled(false).setJournalType(JournalType.NIO)
            .setMaxDiskUsage(-1)
            .addAcceptorConfiguration("core", "tcp://" + addresses[1] + "?protocols=CORE")
            .addAcceptorConfiguration("amqp", "tcp://" + addresses[2] + "?protocols=AMQP")
            .addAcceptorConfiguration("amqps", "tcp://" + addresses[3] + "?protocols=AMQP" + tls);
        var all = new Role("all", true, true, true, true, true, true, true, true, true, true, true, true);
        config.putSecurityRoles("#", Collections.singleton(all));
        config.addQueueConfiguration(QueueConfiguration.of("DLQ").setRoutingType(RoutingType.ANYCAST));
        config.addAddressSetting("#", new AddressSettings().setDeadLetterAddress(SimpleString.of("DLQ")));
        var users = new SecurityConfiguration();
        users.addUser(USER, PASSWORD);
        users.addRole(USER, "all");
        var security = new ActiveMQJAASSecurityManager(InVMLoginModule.class.getName(), users);
        ActiveMQServers.newActiveMQServer(config, null, security).start();
        return new org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory("tcp://" + addresses[1]);
    }

    /** An order is a verb, `queue` or `topic`, a name, and for `numbers` their range. */
    private static void obey(ConnectionFactory factory, Session session, String[] words) throws Exception {
        Destination destination = words[1].equals("queue") ? session.createQueue(words[2]) : session.createTopic(words[2]);
        if (words[0].equals("subscribe")) {
            try (var other = factory.createConnection(USER, PASSWORD)) {
                other.setClientID("flume");
                other.createSession(true, Session.SESSION_TRANSACTED)
                    .createDurableSubscriber(session.createTopic(words[2]), "old", "n > 0", true);
            }
            return;
        }
        if (words[0].equals("peek")) {
            try (var browser = session.createBrowser(session.createQueue(words[2]))) {
                System.out.println(browser.getEnumeration().hasMoreElements() ? "some" : "none");
            }
            return;
        }
        try (var producer = session.createProducer(destination)) {
            int sent = 0;
            for (Message message : words[0].equals("kinds") ? kinds(session) : numbers(session, words)) {
                producer.send(message);
                if (++sent % 1000 == 0) {
                    session.commit();
                }
            }
            session.commit();
        }
    }

    private static List<Message> numbers(Session session, String[] words) throws Exception {
        List<Message> messages = new ArrayList<>();
        for (int n = Integer.parseInt(words[3]); n < Integer.parseInt(words[4]); n++) {
            Message message = session.createTextMessage(Integer.toString(n));
            message.setIntProperty("n", n);
            messages.add(message);
        }
        return messages;
    }

    private static List<Message> kinds(Session session) throws Exception {
        Message text = session.createTextMessage("caf\u00e9");
        text.setStringProperty("host", "\u00e9");
        text.setLongProperty("count", -7);
        text.setDoubleProperty("load", 2.0);
        text.setBooleanProperty("urgent", true);
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, -1, 'x'});
        MapMessage map = session.createMapMessage();
        map.setInt("a", 1);
        map.setBytes("b", new byte[] {1});
        StreamMessage stream = session.createStreamMessage();
        stream.writeString("s");
        stream.writeFloat(0.1f);
        Message large = session.createTextMessage("x".repeat(2_000_000));
        return List.of(text, bytes, map, stream, session.createMessage(), session.createObjectMessage("o"), large);
    }
}
