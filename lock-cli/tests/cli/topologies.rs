//! Every form of URL.

use lock_testkit::{Certificates, Cluster, Deployment, Setup};

use crate::harness::{BINARY, Fixture, NAME, run_tool};

/// Runs every subcommand. Those that need a held lock are the command of a `run`.
#[track_caller]
fn check_commands(connection: &[&str]) {
    let run_nested = |arguments: &[&str]| {
        run_tool(&[connection, &["run", "--wait=60", NAME, "--", &BINARY], connection, arguments].concat())
    };
    run_nested(&["run", "--wait=0", NAME, "--", "true"]).assert_error(75, "is busy");
    for arguments in [&["list"][..], &["status", NAME]] {
        assert!(run_nested(arguments).assert_status(0).stdout.contains("exclusive"));
    }
    for subcommand in ["deadlocks", "check"] {
        run_tool(&[connection, &[subcommand]].concat()).assert_status(0);
    }
    run_nested(&["unlock", NAME, "--force"]).assert_status(76);
}

#[test]
fn commands_work_on_a_unix_socket() {
    let fixture = Fixture::start();
    check_commands(&["--url", &format!("unix://{}?db=1", fixture.server.get_socket_path().display())]);
}

#[test]
fn commands_work_on_a_cluster() {
    let cluster = Cluster::start();
    check_commands(&["--url", &cluster.get_url()]);
}

#[test]
fn commands_work_on_sentinel() {
    let sentinel = Setup::new().with_replicas(1).start_sentinel();
    check_commands(&["--url", &sentinel.get_url()]);
}

#[test]
fn commands_work_over_mutual_tls() {
    let certificates = Certificates::generate();
    let fixture =
        Fixture::with_setup(&Setup::new().with_tls(&certificates).with_config("tls-auth-clients yes"));
    let files = [
        ("tls-ca", &certificates.ca),
        ("tls-cert", &certificates.client_cert),
        ("tls-key", &certificates.client_key),
    ];
    let [ca, certificate, key] = files.map(|(flag, pem)| {
        fixture.write_file(flag, pem);
        format!("--{flag}={}", fixture.get_path(flag).display())
    });
    check_commands(&["--url", &fixture.server.get_url(), &ca, &certificate, &key]);
}

#[test]
fn the_parameters_of_the_url_apply_unless_an_option_overrides_them() {
    let fixture = Fixture::start();
    let url = format!("{}?namespace=shop:&default_wait=0&default_lease=10m", fixture.server.get_url());
    let _holder = fixture.spawn_holder(&["--url", &url]);
    assert!(fixture.server.query::<u64>(&["PTTL", &format!("shop:{NAME}")]) > 60_000);
    assert!(fixture.run_tool(&["--url", &url, "status", NAME]).assert_status(0).stdout.contains("exclusive"));

    // Only a call that waits subscribes.
    fixture.run_script(&["--url", &url], "true").assert_error(75, "is busy");
    assert_eq!(fixture.server.get_call_count("subscribe"), 0);
    fixture.run_script(&["--url", &url, "--namespace=other:"], "true").assert_status(0);
    fixture.run_script(&["--url", &format!("{url}&lease=5")], "true").assert_error(2, "default_lease");
    fixture.write_file("finish", "");
}
