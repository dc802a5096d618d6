import org.apache.logging.log4j.LogManager;
import org.apache.logging.log4j.ThreadContext;

/** Logs 100 lines as any application would; log4j2.xml says where they go. */
public final class Logging {
  public static void main(String[] arguments) {
    ThreadContext.put("user", "zo\u00eb");
    for (int number = 0; number < 100; number++) {
      LogManager.getLogger("shop").info("order {}", number);
    }
    LogManager.shutdown();
  }
}
