package bench;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Reads jobs and prints results, one JSON line each. Redisson uses its default settings. */
public final class Worker {
  private static final int SHUTDOWN_TIMEOUT_SECONDS = 2;
  private static final Gson JSON =
      new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();

  static void main() {
    // Exits explicitly, because Redisson's non-daemon threads would keep the JVM running.
    Thread.setDefaultUncaughtExceptionHandler((_, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    Map<Job.Endpoint, RedissonClient> clients = new HashMap<>();
    for (String line = IO.readln(); line != null; line = IO.readln()) {
      if (line.equals("disconnect")) {
        for (RedissonClient client : clients.values()) {
          client.shutdown(0, SHUTDOWN_TIMEOUT_SECONDS, TimeUnit.SECONDS);
        }
        clients.clear();
        IO.println("disconnected");
      } else {
        Job job = JSON.fromJson(line, Job.class);
        RedissonClient client = clients.computeIfAbsent(job.endpoint(), Worker::connect);
        IO.println(JSON.toJson(new JobRunner(client, job).run()));
      }
    }
    System.exit(0);
  }

  private static RedissonClient connect(Job.Endpoint endpoint) {
    String[] urls = endpoint.addresses().stream().map("redis://"::concat).toArray(String[]::new);
    Config config = new Config();
    switch (endpoint.topology()) {
      case Standalone -> config.useSingleServer().setAddress(urls[0]);
      case Sentinel -> config.useSentinelServers().setMasterName(endpoint.service()).addSentinelAddress(urls);
      case Cluster -> config.useClusterServers().addNodeAddress(urls);
    }
    return Redisson.create(config);
  }
}
