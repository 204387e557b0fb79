//! Starts and controls a worker of either version.

use std::env;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lock_testkit::Worker;

use crate::worker::{Kind, Operation, SETTINGS_VARIABLE, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Previous,
    Current,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::Previous, Self::Current];

    pub fn get_other(self) -> Self {
        if self == Self::Previous { Self::Current } else { Self::Previous }
    }

    pub fn select_kind(self, (previous_kind, current_kind): (Kind, Kind)) -> Kind {
        if self == Self::Previous { previous_kind } else { current_kind }
    }
}

pub struct Process {
    worker: Worker,
    description: String,
}

impl Process {
    pub async fn start(version: Version, url: &str, name: &str, kind: Kind) -> Self {
        let executable = match version {
            Version::Previous => env::var_os("LOCK_PREVIOUS_WORKER")
                .expect("LOCK_PREVIOUS_WORKER is not set; run these tests with scripts/compatibility"),
            Version::Current => env::current_exe().unwrap().into(),
        };
        let settings = serde_json::to_string(&Settings { url: url.into(), name: name.into(), kind }).unwrap();
        let worker = Worker::spawn(Command::new(executable).env(SETTINGS_VARIABLE, settings));
        let mut process = Self { worker, description: format!("version={version:?}, kind={kind:?}") };
        process.assert_reply("connected").await;
        process
    }

    pub fn send_operation(&mut self, operation: Operation) {
        self.worker.send_line(serde_json::to_string(&operation).unwrap());
    }

    pub async fn assert_reply(&mut self, expected_reply: &str) {
        let reply = self.worker.read_optional_line().await;
        assert_eq!(reply.as_deref(), Some(expected_reply), "{}", self.description);
    }

    pub async fn run_operation(&mut self, operation: Operation, expected_reply: &str) {
        self.send_operation(operation);
        self.assert_reply(expected_reply).await;
    }
}

pub fn make_unique_name() -> String {
    static NEXT_NUMBER: AtomicU32 = AtomicU32::new(0);
    format!("name-{}", NEXT_NUMBER.fetch_add(1, Relaxed))
}
