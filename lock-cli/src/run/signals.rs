//! Signals are blocked and read with `sigwait`. A handler would replace the dispositions that the command
//! must inherit, such as the ignored SIGHUP of `nohup`.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The signals that request an exit.
pub const TERMINATION_SIGNALS: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHER_SIGNALS: [Signal; 7] = [SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT, SIGCHLD];

/// What a shell adds to a signal's number to make an exit status.
const SIGNAL_STATUS_BASE: u8 = 128;

fn get_handled_signals() -> SigSet {
    TERMINATION_SIGNALS.into_iter().chain(OTHER_SIGNALS).collect()
}

/// Threads and forked processes inherit the mask.
pub fn block_signals() -> io::Result<()> {
    // If SIGCHLD is inherited as ignored, the kernel discards exit statuses. Any handler undoes that.
    signal_hook::flag::register(SIGCHLD as i32, Arc::default())?;
    // With SIGTTOU blocked, a background process can write to the terminal and set its foreground group.
    Ok((get_handled_signals() | SIGTTOU).thread_block()?)
}

pub fn wait_for_signal() -> Signal {
    get_handled_signals().wait().expect("sigwait fails only for an invalid signal set")
}

/// Returns this process's signals, and SIGKILL when the other end of `launcher_socket` is closed.
pub fn receive_signals(launcher_socket: &UnixStream) -> io::Result<UnboundedReceiver<Signal>> {
    let (sender, receiver) = unbounded_channel();
    let (exit_sender, mut socket) = (sender.clone(), launcher_socket.try_clone()?);
    thread::Builder::new().spawn(move || while sender.send(wait_for_signal()).is_ok() {})?;
    thread::Builder::new().spawn(move || {
        let _ = socket.read_to_end(&mut Vec::new());
        let _ = exit_sender.send(SIGKILL);
    })?;
    Ok(receiver)
}

/// Stops this process until SIGCONT. Returns at once if no shell could resume it, as SIGTSTP does.
pub fn suspend_process() {
    let stop_signal = SigSet::from(SIGTSTP);
    let _ = raise(SIGTSTP).and_then(|()| stop_signal.thread_unblock());
    let _ = stop_signal.thread_block();
}

/// Whether `signal` would end this process if it were not blocked.
pub fn is_fatal(signal: Signal) -> bool {
    let ignored_mask = cfg_select! {
        target_os = "linux" => {
            procfs::process::Process::myself().and_then(|process| process.status()).map_or(0, |status| status.sigign)
        }
        _ => 0_u64,
    };
    !matches!(signal, SIGWINCH | SIGTSTP | SIGCONT | SIGCHLD)
        && ignored_mask & (1 << (signal as u32 - 1)) == 0
}

pub fn to_exit_status(signal_number: i32) -> u8 {
    SIGNAL_STATUS_BASE.wrapping_add(signal_number as u8)
}
