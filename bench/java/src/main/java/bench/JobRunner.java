package bench;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.redisson.api.RBucket;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;

/** Runs one job. A sync caller is a thread; an async caller is a chain of callbacks. */
final class JobRunner {
  /** Mirrors {@code WorkerResult} in {@code bench/src/workload.rs}. */
  record WorkerResult(double seconds, long onTimeCycleCount, List<Float> latencies, List<Float> waits) {}

  private static final double NANOS_PER_SECOND = 1e9;
  private static final float NANOS_PER_MICRO = 1e3f;

  private final Job job;
  private final RBucket<Long> counter;
  private final List<Caller> callers = new ArrayList<>();
  private final AtomicInteger holderCount = new AtomicInteger();
  private volatile boolean isStarted;
  private volatile long deadline;

  JobRunner(RedissonClient client, Job job) {
    this.job = job;
    counter = client.getBucket(Job.COUNTER_KEY, LongCodec.INSTANCE);
    for (int caller = 0; caller < job.workload().callerCount(); caller++) {
      callers.add(new Caller(Lock.open(client, job.workload(), caller)));
    }
  }

  WorkerResult run() {
    // Thread creation is excluded from the measured time.
    List<Runnable> starters = callers.stream().map(Caller::prepareStart).toList();
    long start = System.nanoTime();
    deadline = start + (long) (job.seconds() * NANOS_PER_SECOND);
    isStarted = true;
    for (Runnable starter : starters) {
      starter.run();
    }
    for (Caller caller : callers) {
      caller.finished.join();
    }
    long end = callers.stream().mapToLong(caller -> caller.cycleStart).max().orElseThrow();
    return new WorkerResult(
        (end - start) / NANOS_PER_SECOND,
        callers.stream().mapToLong(caller -> caller.latencies.size() - 1).sum(),
        callers.stream().flatMap(caller -> caller.latencies.stream()).toList(),
        callers.stream().flatMap(caller -> caller.waits.stream()).toList());
  }

  private boolean isUpdateBody() {
    return job.workload().body() == Job.Body.Update;
  }

  private static long increment(Long count) {
    return count == null ? 1 : count + 1;
  }

  private final class Caller {
    final Lock lock;
    final List<Float> latencies = new ArrayList<>();
    final List<Float> waits = new ArrayList<>();
    final CompletableFuture<Void> finished = new CompletableFuture<>();
    long cycleStart;

    Caller(Lock lock) {
      this.lock = lock;
    }

    /** Returns the action that starts this caller's first cycle. */
    Runnable prepareStart() {
      if (job.implementation() == Job.Implementation.RedissonAsync) {
        return () -> {
          cycleStart = System.nanoTime();
          runCycleAsync();
        };
      }
      Thread thread = Thread.ofPlatform().start(this::runCycles);
      return () -> LockSupport.unpark(thread);
    }

    void runCycles() {
      while (!isStarted) {
        LockSupport.park();
      }
      cycleStart = System.nanoTime();
      try {
        do {
          lock.acquire();
          recordEntry();
          if (isUpdateBody()) {
            counter.set(increment(counter.get()));
          }
          holderCount.decrementAndGet();
          lock.release();
        } while (endCycle());
      } catch (InterruptedException | RuntimeException error) {
        finished.completeExceptionally(error);
      }
    }

    void runCycleAsync() {
      lock.acquireAsync()
          .thenCompose(_ -> runBodyAsync())
          .thenCompose(_ -> {
            holderCount.decrementAndGet();
            return lock.releaseAsync();
          })
          .whenComplete((_, error) -> {
            if (error != null) {
              finished.completeExceptionally(error);
            } else if (endCycle()) {
              runCycleAsync();
            }
          });
    }

    CompletionStage<Void> runBodyAsync() {
      recordEntry();
      return isUpdateBody()
          ? counter.getAsync().thenCompose(count -> counter.setAsync(increment(count)))
          : CompletableFuture.completedFuture(null);
    }

    void recordEntry() {
      int maxHolders = job.workload().getMaxHolders();
      if (holderCount.incrementAndGet() > maxHolders) {
        throw new IllegalStateException("mutual exclusion violated: more than " + maxHolders + " holders");
      }
      if (isUpdateBody()) {
        waits.add((System.nanoTime() - cycleStart) / NANOS_PER_MICRO);
      }
    }

    /** Records the latency, and returns whether the deadline allows another cycle. */
    boolean endCycle() {
      long now = System.nanoTime();
      latencies.add((now - cycleStart) / NANOS_PER_MICRO);
      cycleStart = now;
      if (now >= deadline) {
        finished.complete(null);
      }
      return now < deadline;
    }
  }
}
