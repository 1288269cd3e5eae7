//! A database on S3, against SeaweedFS on loopback. `scripts/test` installs it and runs this.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::fixture::{outcome, printed, terrane};
use crate::workers::BUCKET;

const KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "test"),
    ("AWS_SECRET_ACCESS_KEY", "testsecret"),
];

struct Server {
    process: Child,
    endpoint: String,
    _folder: TempDir,
}

impl Server {
    fn start(first_port: u16) -> Self {
        // Each service also takes its port plus 10,000.
        let is_free = |port: &u16| {
            [*port, port + 10_000]
                .iter()
                .all(|&p| TcpListener::bind(("127.0.0.1", p)).is_ok())
        };
        // Two tests may look at once.
        let mut ports = (first_port..first_port + 250).filter(is_free);
        let services =
            ["master", "volume", "filer", "s3"].map(|service| (service, ports.next().unwrap()));
        let folder = tempfile::tempdir().unwrap();
        let process = Command::new("weed")
            .args([
                "server",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
                "-s3",
            ])
            .args([
                "-master.volumeSizeLimitMB=256",
                "-volume.max=32",
                "-s3.port.iceberg=0",
            ])
            .args(services.map(|(service, port)| format!("-{service}.port={port}")))
            .arg(format!("-dir={}", folder.path().display()))
            .envs(KEYS)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("SeaweedFS's `weed` is on the PATH");
        let server = Self {
            process,
            endpoint: format!("http://127.0.0.1:{}", services[3].1),
            _folder: folder,
        };

        let mut create_bucket = Command::new("curl");
        create_bucket.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "-X",
            "PUT",
            "-u",
            "test:testsecret",
        ]);
        create_bucket.args([
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-H",
            "x-amz-content-sha256:UNSIGNED-PAYLOAD",
        ]);
        create_bucket.arg(format!("{}/bucket", server.endpoint));
        let ready = (0..300).any(|_| {
            std::thread::sleep(Duration::from_millis(200));
            create_bucket.output().unwrap().status.success()
        });
        assert!(ready, "SeaweedFS did not start");
        server
    }

    /// Always with keys and an endpoint, so that the client asks nothing of any other address.
    fn terrane(&self, database: &str) -> Command {
        self.reaching(terrane(database))
    }

    fn reaching(&self, mut command: Command) -> Command {
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs(KEYS)
            .env("AWS_ENDPOINT", &self.endpoint)
            .env("AWS_ALLOW_HTTP", "true");
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_database_on_s3_behaves_as_one_in_a_folder() {
    let (server, folder) = (Server::start(9400), tempfile::tempdir().unwrap());
    let (url, local) = ("s3://bucket/fleet/db", folder.path().to_str().unwrap());
    let totals = "SELECT count(*), sum(n), max(note) FROM t";
    let many_commits =
        (0..30).map(|i| format!("INSERT OR REPLACE INTO t VALUES ({i}, -1, 'z{i}');"));
    for sql in [
        "CREATE TABLE t (id INT PRIMARY KEY, n BIGINT, note TEXT) AS SELECT i, i, md5(i::TEXT) FROM range(50000) g(i)",
        "BEGIN; DELETE FROM t WHERE id % 7 = 0; UPDATE t SET n = n * 2; COMMIT; BEGIN; TRUNCATE t; ROLLBACK",
        &many_commits.collect::<String>(),
        "ALTER TABLE t SET (layout = 'per_column'); OPTIMIZE t",
        "SELECT 1",
    ] {
        let sql = format!("{sql}; {totals}");
        assert_eq!(
            printed(&mut server.terrane(url), &sql),
            printed(&mut terrane(local), &sql)
        );
    }

    let expected = printed(&mut terrane(local), totals);
    for file in ["s3://bucket/out/t.parquet", "s3://bucket/out/t.csv"] {
        printed(&mut server.terrane(url), &format!("COPY t TO '{file}'"));
        let read = totals.replace("FROM t", &format!("FROM '{}'", file.replace("t.", "*.")));
        assert_eq!(printed(&mut server.terrane(":memory:"), &read), expected);
    }

    // Of two writers, the one that falls behind stops, and the other's commit stands.
    let mut behind = server.terrane(url).args(["--format=csv"]).spawn().unwrap();
    let (mut input, mut output) = (
        behind.stdin.take().unwrap(),
        BufReader::new(behind.stdout.take().unwrap()),
    );
    input.write_all(b"SELECT 1;").unwrap();
    output.read_line(&mut String::new()).unwrap();
    printed(
        &mut server.terrane(url),
        "UPDATE t SET note = 'first' WHERE id = 1",
    );
    input
        .write_all(b"UPDATE t SET note = 'second' WHERE id = 1;")
        .unwrap();
    drop(input);
    let errors = String::from_utf8(behind.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        errors.contains("another process has written") && errors.contains("55006"),
        "{errors}"
    );
    assert_eq!(
        printed(&mut server.terrane(url), "SELECT note FROM t WHERE id = 1"),
        "first\n"
    );

    let (status, _, errors) = outcome(
        server
            .terrane(url)
            .env("AWS_SECRET_ACCESS_KEY", "wrong")
            .args(["-c", totals]),
    );
    assert!(status == 1 && errors.contains(url), "{errors}");
}

/// The keys come from the environment, so the quick tests are run again in a process that has them.
#[test]
#[ignore = "needs SeaweedFS"]
fn workers_share_a_bucket_as_they_do_a_folder() {
    let server = Server::start(9650);
    let mut tests = server.reaching(Command::new(std::env::current_exe().unwrap()));
    let (status, report, errors) = outcome(tests.env(BUCKET, "s3://bucket").args([
        "the_bus_examples",
        "a_stream_of_moves",
        "--test-threads=1",
    ]));
    assert!(
        status == 0 && report.contains("2 passed"),
        "{report}{errors}"
    );
}
