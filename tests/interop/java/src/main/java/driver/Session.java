package driver;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.redisson.api.RBucket;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.client.codec.StringCodec;

/**
 * One Java owner working on one lock or semaphore. A command is a line of tab-separated fields,
 * with times in milliseconds. The reply is a line with the value, or with "!" and an exception.
 */
final class Session implements Runnable {
    private static final long INCREMENT_WAIT_MILLIS = 60_000;
    private static final long INCREMENT_LEASE_MILLIS = 30_000;
    /** The lock name of each thread that is in {@link #tryLock}. */
    private static final Map<Thread, String> WAITERS = new ConcurrentHashMap<>();

    private final Socket socket;
    private final Deque<String> permits = new ArrayDeque<>();
    private RedissonClient client;
    private String name;
    private RLock lock;
    private RPermitExpirableSemaphore semaphore;

    Session(Socket socket) {
        this.socket = socket;
    }

    @Override
    public void run() {
        try (socket) {
            socket.setTcpNoDelay(true);
            var commands = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
            var replies = new PrintWriter(socket.getOutputStream(), true, UTF_8);
            commands.lines().map(this::handleCommand).forEach(replies::println);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private String handleCommand(String command) {
        try {
            return String.valueOf(execute(command.split("\t", -1)));
        } catch (Exception error) {
            return "!" + error.toString().replace('\n', ' ');
        }
    }

    private Object execute(String[] fields) throws InterruptedException {
        return switch (fields[0]) {
            case "connect" -> connect(
                    new Settings(fields[1], fields[2], fields[3], fields[4], Long.parseLong(fields[5])));
            case "select" -> selectLock(fields[1], Arrays.asList(fields).subList(2, fields.length));
            case "tryLock" -> tryLock(Long.parseLong(fields[1]), Long.parseLong(fields[2]));
            case "unlock" -> unlock();
            case "increment" -> increment(fields[1], Long.parseLong(fields[2]));
            case "forceUnlock" -> lock.forceUnlock();
            case "areWaitersParked" -> areWaitersParked(fields[1]);
            case "isLocked" -> lock.isLocked();
            case "holdCount" -> getHoldCount();
            case "remainTimeToLive" -> lock.remainTimeToLive();
            case "getToken" -> ((RFencedLock) lock).getToken();
            case "trySetPermits" -> semaphore.trySetPermits(Integer.parseInt(fields[1]));
            case "availablePermits" -> semaphore.availablePermits();
            default -> throw new IllegalArgumentException("unknown command: " + fields[0]);
        };
    }

    /** Returns this session's owner field. */
    private String connect(Settings settings) {
        client = settings.getClient();
        return client.getId() + ":" + Thread.currentThread().threadId();
    }

    private boolean selectLock(String kind, List<String> names) {
        name = names.getFirst();
        switch (kind) {
            case "plain" -> lock = client.getLock(name);
            case "spin" -> lock = client.getSpinLock(name);
            case "fair" -> lock = client.getFairLock(name);
            case "fenced" -> lock = client.getFencedLock(name);
            case "read" -> lock = client.getReadWriteLock(name).readLock();
            case "write" -> lock = client.getReadWriteLock(name).writeLock();
            case "keys" -> lock = client.getMultiLock(names.stream().map(client::getLock).toArray(RLock[]::new));
            case "permits" -> semaphore = client.getPermitExpirableSemaphore(name);
            default -> throw new IllegalArgumentException("unknown lock kind: " + kind);
        }
        return true;
    }

    /** With a lease of -1, Redisson's watchdog renews the lock. */
    private boolean tryLock(long wait, long lease) throws InterruptedException {
        WAITERS.put(Thread.currentThread(), name);
        try {
            if (semaphore == null) {
                return lock.tryLock(wait, lease, MILLISECONDS);
            }
            var permit = semaphore.tryAcquire(wait, lease, MILLISECONDS);
            return permit != null && permits.add(permit);
        } finally {
            WAITERS.remove(Thread.currentThread());
        }
    }

    private static boolean areWaitersParked(String nameSubstring) {
        return WAITERS.entrySet().stream()
                .filter(waiter -> waiter.getValue().contains(nameSubstring))
                .allMatch(waiter -> isParked(waiter.getKey()));
    }

    /** Redisson waits for a release notification on a {@link Semaphore}. */
    private static boolean isParked(Thread thread) {
        boolean isInSemaphore = Arrays.stream(thread.getStackTrace())
                .anyMatch(frame -> frame.getClassName().equals(Semaphore.class.getName()));
        return isInSemaphore && thread.getState() == Thread.State.TIMED_WAITING;
    }

    private boolean unlock() {
        if (semaphore == null) {
            lock.unlock();
        } else {
            semaphore.release(permits.remove());
        }
        return true;
    }

    /** Returns the sum of all holders' hold counts. RLock reports only the current thread's. */
    private int getHoldCount() {
        var fields = client.<String, String>getMap(lock.getName(), StringCodec.INSTANCE).readAllMap();
        fields.remove("mode");
        return fields.values().stream().mapToInt(Integer::parseInt).sum();
    }

    /** Increments a counter with GET and SET under the lock for {@code duration} ms, and returns the count. */
    private long increment(String key, long duration) throws InterruptedException {
        RBucket<Long> counter = client.getBucket(key, LongCodec.INSTANCE);
        long end = System.nanoTime() + MILLISECONDS.toNanos(duration);
        long incrementCount = 0;
        while (System.nanoTime() - end < 0) {
            if (!tryLock(INCREMENT_WAIT_MILLIS, INCREMENT_LEASE_MILLIS)) {
                throw new IllegalStateException("lock not acquired within " + INCREMENT_WAIT_MILLIS + " ms");
            }
            counter.set(counter.get() + 1);
            unlock();
            incrementCount++;
        }
        return incrementCount;
    }
}
