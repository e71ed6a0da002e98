// Work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too.

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;

final class Work {
  static long sink = 1;
  static int unit = 300_000;

  static void heavy() {
    long value = sink;
    for (int round = 0; round < 3 * unit; round++) value = value * value + round;
    sink = value;
  }

  static void light() {
    long value = sink;
    for (int round = 0; round < unit; round++) value = value * value + round;
    sink = value;
  }

  static void mixed() {
    var table = new HashMap<String, List<Integer>>();
    for (int key = 0; key < 2000; key++) table.put("key " + key, List.of(key, key));
    var words = new ArrayList<>(table.keySet());
    words.sort(String::compareTo);
    sink += String.join(",", words).length();
  }

  static void outer() {
    // Turns of one length could keep in step with the samples.
    unit = (int) (100_000 + unit * 7919L % 400_009);
    heavy();
    light();
    mixed();
  }

  public static void main(String[] arguments) {
    long end = System.nanoTime() + (long) (1e9 * Double.parseDouble(arguments[0]));
    while (System.nanoTime() < end) outer();
  }
}
