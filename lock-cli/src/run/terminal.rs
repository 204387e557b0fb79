//! Moves the terminal's foreground between the launcher's process group and the command's.

use std::fs::File;

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, tcgetpgrp, tcsetpgrp};

/// The controlling terminal. Errors mean that it has hung up, and are ignored.
pub struct Terminal {
    device: File,
    launcher_group: Pid,
    command_group: Pid,
    /// The settings before the command first had the foreground.
    saved_settings: Option<Termios>,
}

impl Terminal {
    pub fn open_controlling(launcher_group: Pid, command_group: Pid) -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        Some(Self { device, launcher_group, command_group, saved_settings: None })
    }

    /// Gives the foreground to the command if the launcher has it. Returns whether the command has it now.
    pub fn focus_command(&mut self) -> bool {
        if self.is_foreground(self.launcher_group) {
            self.saved_settings = self.saved_settings.take().or_else(|| tcgetattr(&self.device).ok());
            let _ = tcsetpgrp(&self.device, self.command_group);
        }
        self.is_foreground(self.command_group)
    }

    /// Gives the foreground to the launcher if the command has it. Returns whether it did.
    pub fn focus_launcher(&self) -> bool {
        self.is_foreground(self.command_group) && tcsetpgrp(&self.device, self.launcher_group).is_ok()
    }

    /// Undoes the changes of a command that was killed, such as disabled echo. A shell does that only for
    /// a job that a signal ended, and the launcher exits normally.
    pub fn restore_settings(&self) {
        if let Some(settings) = &self.saved_settings
            && self.is_foreground(self.command_group)
        {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, settings);
        }
    }

    fn is_foreground(&self, group: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(group)
    }
}
