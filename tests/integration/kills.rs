//! The real binary, killed at random moments while it writes.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use rand::prelude::*;

use crate::fixture::{printed, terrane};

const KILLS: usize = 200;
const ACCOUNTS: u64 = 1500;

/// Step `n` adds row `n` to the journal. Every fifth step adds one to each balance, in the same
/// transaction, so the journal's length says what the total must be.
fn step(n: u64) -> String {
    let journal = format!("INSERT INTO journal VALUES ({n});");
    let (from, to) = (n * 7 % ACCOUNTS, n * 13 % ACCOUNTS);
    let writes = match n % 5 {
        0 => format!("BEGIN; UPDATE accounts SET balance = balance + 1; {journal} COMMIT;"),
        1 => format!(
            "BEGIN; UPDATE accounts SET balance = balance - 9 WHERE id = {from}; {journal}
             UPDATE accounts SET balance = balance + 9 WHERE id = {to}; COMMIT;"
        ),
        2 => format!(
            "INSERT OR REPLACE INTO accounts FROM accounts WHERE id % 3 = {}; {journal}",
            n % 3
        ),
        3 => {
            let layout = ["single", "per_column", "auto"][n as usize % 3];
            format!("ALTER TABLE accounts SET (layout = '{layout}'); OPTIMIZE; {journal}")
        }
        // Each adds one to every stamp, by another way of changing the schema.
        _ => {
            let change = [
                "ALTER TABLE accounts ALTER stamp TYPE BIGINT USING stamp + 1",
                "ALTER TABLE accounts ADD text INT, DROP text, ALTER stamp TYPE TEXT, ALTER stamp TYPE INT USING stamp::INT + 1",
                "MIGRATE TABLE accounts FROM (SELECT id, balance, owner FROM accounts)
                 MERGE (SELECT id, stamp + 1 AS stamp FROM accounts) MATCH id SORT BY owner",
                "MIGRATE TABLE accounts FROM (SELECT DISTINCT id, balance, owner, stamp + 1 AS stamp FROM accounts)",
            ][n as usize / 5 % 4];
            format!("BEGIN; {change}; {journal} COMMIT;")
        }
    };
    format!("{writes} SELECT {n};\n")
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_half_done() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let create = format!(
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, owner TEXT, stamp INT) AS SELECT i, 0, md5(i::TEXT), 0 FROM range({ACCOUNTS}) g(i);
         CREATE TABLE journal (n INT PRIMARY KEY)"
    );
    printed(&mut terrane(folder.path()), &create);
    let audit = "SELECT count(*), coalesce(max(n), 0) FROM journal;
        SELECT count(DISTINCT id), count(*) FILTER (WHERE owner = md5(id::TEXT)), sum(balance), sum(stamp) FROM accounts;";

    let mut acknowledged = 0;
    for _ in 0..=KILLS {
        let mut child = terrane(folder.path())
            .args(["--format=csv", "--no-header"])
            .spawn()
            .unwrap();
        let mut input = child.stdin.take().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        input.write_all(audit.as_bytes()).unwrap();
        let (Some(journal), Some(accounts)) = (lines.next(), lines.next()) else {
            panic!("{:?}", child.wait_with_output());
        };
        let done: u64 = journal.split_once(',').unwrap().0.parse().unwrap();
        assert!(
            (acknowledged..=acknowledged + 1).contains(&done),
            "{done} after {acknowledged}"
        );
        assert_eq!(journal, format!("{done},{done}"));
        assert_eq!(
            accounts,
            format!(
                "{ACCOUNTS},{ACCOUNTS},{},{}",
                done / 5 * ACCOUNTS,
                (done + 1) / 5 * ACCOUNTS
            )
        );

        input
            .write_all(
                (done + 1..done + 200)
                    .map(step)
                    .collect::<String>()
                    .as_bytes(),
            )
            .unwrap();
        // Some steps first, so that the run gets on however slow the machine is.
        let waited_for = lines.by_ref().take(random.random_range(0..4)).last();
        std::thread::sleep(Duration::from_micros(random.random_range(0..80_000)));
        child.kill().unwrap();
        acknowledged = lines
            .last()
            .or(waited_for)
            .map_or(done, |line| line.parse().unwrap());
        assert_eq!(
            String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr),
            ""
        );
    }
    assert!(
        acknowledged > KILLS as u64 / 2,
        "only {acknowledged} steps were run"
    );
}
