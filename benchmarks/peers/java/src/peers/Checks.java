package peers;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.IntBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDate;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** The two checks. The framework keeps their state, and gives a principal's reads in order. */
final class Checks implements Serializable {
  // A window is a ring of counts, one a minute, and then three more numbers.
  private static final int MINUTES = 60, NEWEST = 60, TOTAL = 61, PEAK = 62;
  static final int WINDOW_BYTES = 63 * Integer.BYTES;

  private final int limit;
  private final Map<String, Set<String>> allowed = new HashMap<>();

  Checks(int limit, Path readers) throws IOException {
    this.limit = limit;
    for (String line : Files.readAllLines(readers)) {
      String[] pair = line.split("\t");
      allowed.computeIfAbsent(pair[0], schema -> new HashSet<>()).add(pair[1]);
    }
  }

  /** Adds the read to the window. Gives an alert if that is the day's peak and over the limit. */
  String count(Read read, byte[] state) {
    IntBuffer window = ByteBuffer.wrap(state).asIntBuffer();
    int newest = window.get(NEWEST), total = window.get(TOTAL) + 1;
    for (int minute = newest + 1; minute <= Math.min(read.minute, newest + MINUTES); minute++) {
      total -= window.get(minute % MINUTES);
      window.put(minute % MINUTES, 0);
    }
    if (read.minute / 1440 != newest / 1440) window.put(PEAK, 0);
    int slot = read.minute % MINUTES;
    window.put(slot, window.get(slot) + 1).put(NEWEST, read.minute).put(TOTAL, total);
    if (total <= Math.max(limit, window.get(PEAK))) return null;
    window.put(PEAK, total);
    return alert("unusual_read_volume", read, "null", total);
  }

  /** What to count the read under if it is a non-member's data access, else null. */
  String breach(Read read) {
    int dot = read.table == null || !read.isData ? -1 : read.table.lastIndexOf('.');
    Set<String> members = dot < 0 ? null : allowed.get(read.table.substring(0, dot));
    if (members == null || members.contains(read.principal)) return null;
    return read.principal + "\t" + read.table + "\t" + read.minute / 1440;
  }

  static String nonMember(Read read, int count) {
    return alert("sensitive_read_by_non_member", read, "\"" + read.table + "\"", count);
  }

  private static String alert(String check, Read read, String object, int count) {
    return "{\"check\":\"" + check + "\",\"principal\":\"" + read.principal + "\",\"object\":"
        + object + ",\"day\":\"" + LocalDate.ofEpochDay(read.minute / 1440) + "\",\"count\":"
        + count + "}";
  }
}
