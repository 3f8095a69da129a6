package peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.LocalDate;
import java.util.Set;

/** A successful read. Its fields are public so that Flink serialises it as a POJO. */
public final class Read {
  static final JsonFactory JSON = new JsonFactory();
  private static final String SNAPSHOT = "metadataAndPermissionsSnapshot";
  private static final String CREDENTIAL = "generateTemporaryTableCredential";
  private static final Set<String> ACTIONS = Set.of("getTable", CREDENTIAL, SNAPSHOT);

  public String principal;
  public String table;
  public int minute;
  public boolean isData;

  /** Null for any other event. Stops parsing as soon as it knows. */
  static Read parse(byte[] line) {
    Read read = new Read();
    String time = null, action = null, status = null;
    boolean hasParameters = false;
    try (JsonParser parser = JSON.createParser(line)) {
      parser.nextToken();
      for (String name; (name = parser.nextFieldName()) != null; ) {
        parser.nextToken();
        switch (name) {
          case "event_time" -> time = parser.getText();
          case "user_identity" -> read.principal = member(parser, "email");
          case "response" -> status = member(parser, "status_code");
          case "action_name" -> {
            action = parser.getText();
            if (!ACTIONS.contains(action)) return null;
          }
          case "request_params" -> {
            read.table = table(parser);
            hasParameters = true;
          }
          default -> parser.skipChildren();
        }
        if (status != null && hasParameters && action != null && time != null
            && read.principal != null) {
          if (status.charAt(0) != '2' || read.table == null && action.equals(SNAPSHOT)) return null;
          read.minute = minute(time);
          read.isData = action.equals(CREDENTIAL);
          return read;
        }
      }
      return null;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** One member of the object that the parser has just entered. Leaves the parser at its end. */
  static String member(JsonParser parser, String wanted) throws IOException {
    String found = null;
    for (String name; (name = parser.nextFieldName()) != null; ) {
      parser.nextToken();
      if (name.equals(wanted)) found = parser.getValueAsString();
      else parser.skipChildren();
    }
    return found;
  }

  private static String table(JsonParser parser) throws IOException {
    String found = null;
    for (String name; (name = parser.nextFieldName()) != null; ) {
      parser.nextToken();
      switch (name) {
        case "full_name_arg", "table_full_name" -> found = parser.getText();
        case "securables" -> {
          try (JsonParser inner = JSON.createParser(parser.getText())) {
            inner.nextToken();
            if (inner.nextToken() == JsonToken.START_OBJECT) found = member(inner, "full_name");
          }
        }
        default -> parser.skipChildren();
      }
    }
    return found;
  }

  /** The export's times are all in UTC, and Instant.parse is slow. */
  private static int minute(String time) {
    LocalDate day = LocalDate.of(number(time, 0, 4), number(time, 5, 7), number(time, 8, 10));
    return (int) day.toEpochDay() * 1440 + number(time, 11, 13) * 60 + number(time, 14, 16);
  }

  private static int number(String text, int from, int to) {
    return Integer.parseInt(text, from, to, 10);
  }
}
