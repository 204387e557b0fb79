package bench;

import java.util.List;

/** Mirrors {@code Job} in {@code bench/src/workload.rs}, limited to the fields that Redisson needs. */
record Job(Implementation implementation, Endpoint endpoint, Workload workload, double seconds) {
  static final String COUNTER_KEY = "bench:counter";
  static final int PERMIT_COUNT = 3;
  static final int KEY_COUNT = 3;

  enum Implementation { RedissonSync, RedissonAsync }

  enum Topology { Standalone, Sentinel, Cluster }

  enum Kind { Plain, Read, Write, Fair, Fenced, Permits, Keys }

  enum NamePattern { PerCaller, Shared }

  enum Body { Empty, Update }

  record Endpoint(Topology topology, List<String> addresses, String service) {}

  record Workload(Kind kind, int callerCount, NamePattern namePattern, int nameLength, Body body) {
    String formatName(int callerIndex) {
      String number = Integer.toString(namePattern == NamePattern.Shared ? 0 : callerIndex);
      return "x".repeat(nameLength - number.length()) + number;
    }

    /** Returns the maximum number of concurrent holders. */
    int getMaxHolders() {
      if (namePattern == NamePattern.PerCaller || kind == Kind.Read) {
        return Integer.MAX_VALUE;
      }
      return kind == Kind.Permits ? PERMIT_COUNT : 1;
    }
  }
}
