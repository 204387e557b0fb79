package driver;

import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;

/**
 * Prints a loopback port and serves each connection to it on a separate thread. A Redisson
 * lock's owner is a thread, so one connection is one owner, and many tests can share one JVM.
 */
public final class Main {
    static void main() throws IOException {
        var listener = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
        Thread.ofPlatform().start(Main::haltWhenParentExits);
        IO.println(listener.getLocalPort());
        while (true) {
            Thread.ofPlatform().start(new Session(listener.accept()));
        }
    }

    /** Standard input closes whenever the test process exits, even by a signal. */
    private static void haltWhenParentExits() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
