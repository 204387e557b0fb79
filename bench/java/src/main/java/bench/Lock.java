package bench;

import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RedissonClient;

/** One caller's handle to a lock of any kind. */
interface Lock {
  void acquire() throws InterruptedException;

  void release();

  CompletionStage<?> acquireAsync();

  CompletionStage<?> releaseAsync();

  static Lock open(RedissonClient client, Job.Workload workload, int callerIndex) {
    String name = workload.formatName(callerIndex);
    long ownerId = callerIndex + 1;
    return switch (workload.kind()) {
      case Plain -> new WatchdogLock(client.getLock(name), ownerId);
      case Read -> new WatchdogLock(client.getReadWriteLock(name).readLock(), ownerId);
      case Write -> new WatchdogLock(client.getReadWriteLock(name).writeLock(), ownerId);
      case Fair -> new WatchdogLock(client.getFairLock(name), ownerId);
      case Fenced -> new WatchdogLock(client.getFencedLock(name), ownerId);
      case Permits -> new Permit(client.getPermitExpirableSemaphore(name));
      case Keys -> {
        var locks = IntStream.range(0, Job.KEY_COUNT).mapToObj(key -> client.getLock(name + ":" + key));
        yield new WatchdogLock(client.getMultiLock(locks.toArray(RLock[]::new)), ownerId);
      }
    };
  }

  /** Renewed by Redisson's watchdog. An async caller has no thread, so it passes an owner id. */
  record WatchdogLock(RLock lock, long ownerId) implements Lock {
    public void acquire() {
      lock.lock();
    }

    public void release() {
      lock.unlock();
    }

    public CompletionStage<?> acquireAsync() {
      return lock.lockAsync(ownerId);
    }

    public CompletionStage<?> releaseAsync() {
      return lock.unlockAsync(ownerId);
    }
  }

  final class Permit implements Lock {
    private static final int LEASE_SECONDS = 10;

    private final RPermitExpirableSemaphore semaphore;
    private volatile String id;

    Permit(RPermitExpirableSemaphore semaphore) {
      this.semaphore = semaphore;
      semaphore.trySetPermits(Job.PERMIT_COUNT);
    }

    public void acquire() throws InterruptedException {
      id = semaphore.acquire(LEASE_SECONDS, TimeUnit.SECONDS);
    }

    public void release() {
      semaphore.release(id);
    }

    public CompletionStage<?> acquireAsync() {
      return semaphore.acquireAsync(LEASE_SECONDS, TimeUnit.SECONDS).thenAccept(granted -> id = granted);
    }

    public CompletionStage<?> releaseAsync() {
      return semaphore.releaseAsync(id);
    }
  }
}
