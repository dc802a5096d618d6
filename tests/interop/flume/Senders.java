import java.io.IOException;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.stream.IntStream;
import org.apache.flume.Event;
import org.apache.flume.EventDeliveryException;
import org.apache.flume.api.RpcClient;
import org.apache.flume.api.RpcClientFactory;
import org.apache.flume.event.EventBuilder;

/**
 * Sends one event and then a batch of 250 with each client of Flume's SDK that an argument describes, as
 * properties separated by semicolons. Prints "delivered" or "refused" for each.
 */
public final class Senders {
  public static void main(String[] arguments) throws IOException {
    for (String settings : arguments) {
      Properties properties = new Properties();
      properties.load(new StringReader(settings.replace(';', '\n')));
      RpcClient client = RpcClientFactory.getInstance(properties);
      try {
        client.append(event(0));
        List<Event> batch = IntStream.rangeClosed(1, 250).mapToObj(Senders::event).toList();
        client.appendBatch(batch);
        System.out.println("delivered");
      } catch (EventDeliveryException refusal) {
        System.out.println("refused");
      } finally {
        client.close();
      }
    }
    System.exit(0);
  }

  private static Event event(int number) {
    return EventBuilder.withBody("event " + number, StandardCharsets.UTF_8, Map.of("city", "Z\u00fcrich"));
  }
}
