package driver;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;
import org.redisson.config.ShardedSubscriptionMode;

/** Connection settings. Sessions with equal settings share a client, as a service's threads do. */
record Settings(String topology, String addresses, String masterName, String prefix, long watchdogMillis) {
    private static final int THREAD_COUNT = 2;
    private static final Map<Settings, RedissonClient> CLIENTS = new ConcurrentHashMap<>();

    RedissonClient getClient() {
        return CLIENTS.computeIfAbsent(this, settings -> Redisson.create(settings.buildConfig()));
    }

    private Config buildConfig() {
        var config = new Config()
                .setLockWatchdogTimeout(watchdogMillis)
                .setNettyThreads(THREAD_COUNT)
                .setThreads(THREAD_COUNT);
        var urls = Arrays.stream(addresses.split(",")).map("redis://"::concat).toArray(String[]::new);
        // Reads use primaries, because the tests query a lock immediately after changing it.
        BaseConfig<?> servers = switch (topology) {
            case "standalone" -> config.useSingleServer().setAddress(urls[0]);
            case "sentinel" -> config.useSentinelServers()
                    .setMasterName(masterName)
                    .addSentinelAddress(urls)
                    .setCheckSentinelsList(false)
                    .setReadMode(ReadMode.MASTER);
            case "cluster_sharded" -> configureCluster(config, urls, ShardedSubscriptionMode.ON);
            case "cluster_classic" -> configureCluster(config, urls, ShardedSubscriptionMode.OFF);
            default -> throw new IllegalArgumentException("unknown topology: " + topology);
        };
        if (!prefix.isEmpty()) {
            installNameMapper(servers);
        }
        return config;
    }

    private static BaseConfig<?> configureCluster(Config config, String[] urls, ShardedSubscriptionMode mode) {
        return config.useClusterServers()
                .addNodeAddress(urls)
                .setShardedSubscriptionMode(mode)
                .setReadMode(ReadMode.MASTER);
    }

    /** Installs a NameMapper by reflection, because Redisson 4 moved it to another package. */
    private void installNameMapper(BaseConfig<?> servers) {
        InvocationHandler mapper = (_, method, arguments) -> switch (method.getName()) {
            case "map" -> prefix + arguments[0];
            case "unmap" -> ((String) arguments[0]).substring(prefix.length());
            default -> method.invoke(this, arguments);
        };
        try {
            Class<?> type = BaseConfig.class.getMethod("getNameMapper").getReturnType();
            var instance = Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, mapper);
            BaseConfig.class.getMethod("setNameMapper", type).invoke(servers, instance);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }
}
