//! The real binary.

use std::io::{BufRead, BufReader, Write};

use crate::fixture::{outcome, printed, terrane};

const VALUES: &str = "SELECT NULL::INT AS a, '' AS b, 'x,\"y\"' AS c, TIMESTAMP '2024-03-01 08:00:10' AS d, [1, 2] AS e, true AS f";

#[test]
fn each_format_spells_values_as_documented() {
    let print = |format| {
        outcome(terrane(":memory:").args([
            "-c",
            "CREATE TABLE t (i INT)",
            "-c",
            VALUES,
            "--format",
            format,
        ]))
        .1
    };
    assert_eq!(
        print("csv"),
        "a,b,c,d,e,f\n,\"\",\"x,\"\"y\"\"\",2024-03-01 08:00:10,\"[1, 2]\",true\n"
    );
    assert_eq!(
        print("json"),
        "{\"a\":null,\"b\":\"\",\"c\":\"x,\\\"y\\\"\",\"d\":\"2024-03-01 08:00:10\",\"e\":[1,2],\"f\":true}\n"
    );
    assert_eq!(print("none"), "");
    let table = outcome(terrane(":memory:").args(["-c", "SELECT 7 AS n, chr(27) AS s"])).1;
    assert!(
        table.contains("│      7 │ \\u{1b} │") && table.ends_with("1 row\n"),
        "{table}"
    );
}

#[test]
fn a_script_stops_at_its_first_error_unless_told_to_go_on() {
    let script = [
        "--format=csv",
        "--no-header",
        "-c",
        "SELECT 1; FROM nothing; SELECT 2; -- done",
    ];
    let error = "Error: table \"nothing\" does not exist (SQLSTATE 42P01)\n";
    assert_eq!(
        outcome(terrane(":memory:").args(script)),
        (1, "1\n".into(), error.into())
    );
    let (status, out, errors) = outcome(
        terrane(":memory:")
            .args(script)
            .args(["--keep-going", "--timer"]),
    );
    assert_eq!((status, &*out), (1, "1\n2\n"));
    let kinds: Vec<_> = errors
        .lines()
        .map(|line| line.split(':').next().unwrap())
        .collect();
    assert_eq!(kinds, ["Time", "Error", "Time"]);
    assert_eq!(outcome(terrane(":memory:").arg("--threads=0")).0, 2);
    assert_eq!(outcome(terrane("tpcds").arg("--queries=100")).0, 2);
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("script.sql");
    std::fs::write(&file, "\u{feff}INSERT INTO t\r\nVALUES (';')").unwrap();
    let mut command = terrane(":memory:");
    command
        .args(["-c", "CREATE TABLE t (s TEXT)", "-f"])
        .arg(&file);
    assert_eq!(printed(&mut command, "FROM t"), ";\n");
    assert!(
        outcome(&mut terrane(&file))
            .2
            .contains("is a file, and a database is a folder")
    );
}

#[test]
fn a_pipe_is_answered_at_each_semicolon_and_keeps_others_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = terrane(folder.path())
        .args(["--format=csv", "--no-header"])
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        child.stdin.take().unwrap(),
        BufReader::new(child.stdout.take().unwrap()),
    );
    input.write_all(b"SELECT 42;").unwrap();
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    assert_eq!(line, "42\n");

    let (status, _, errors) = outcome(terrane(folder.path()).args(["-c", "SELECT 1"]));
    assert!(
        status == 1 && errors.contains("open in another process") && errors.contains("serve"),
        "{errors}"
    );

    // Its reader going away, as `head` does, ends it quietly.
    drop(output);
    input
        .write_all(b"FROM generate_series(1, 1000000);")
        .unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &*ended.stderr), (Some(0), &b""[..]));
}

#[test]
fn the_readmes_ship_positions_load_and_answer_alike_from_a_new_process() {
    let (folder, root) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let in_checkout = || {
        let mut command = terrane(folder.path());
        command.current_dir(root);
        command
    };
    let query = "SELECT count(*), count(DISTINCT mmsi), max(sog) FROM ships";
    let load = format!("CREATE TABLE ships AS FROM 'examples/data/ships.csv'; {query}");
    let answer = printed(&mut in_checkout(), &load);

    let text = std::fs::read_to_string(format!("{root}/examples/data/ships.csv")).unwrap();
    let rows: Vec<Vec<_>> = text
        .lines()
        .skip(1)
        .map(|line| line.split(',').collect())
        .collect();
    let ships: std::collections::BTreeSet<_> = rows.iter().map(|row| row[3]).collect();
    let fastest = rows
        .iter()
        .filter_map(|row| row[4].parse().ok())
        .fold(0.0, f64::max);
    assert_eq!(
        answer,
        format!("{},{},{fastest:?}\n", rows.len(), ships.len())
    );
    assert_eq!(
        printed(&mut in_checkout(), &format!("OPTIMIZE ships; {query}")),
        answer
    );
}

/// In one test, because the smallest scale still has two million rows to generate.
#[test]
fn tpcds_loads_once_and_runs_every_query() {
    let folder = tempfile::tempdir().unwrap();
    let tpcds = |arguments: &[&str]| {
        outcome(
            terrane("tpcds")
                .arg(folder.path().join("db"))
                .args(arguments),
        )
    };
    let (status, out, errors) = tpcds(&["--scale=0.03"]);
    assert!(
        status == 0 && out.contains("99 queries in") && out.contains("not audited"),
        "{out}{errors}"
    );

    std::fs::write(
        folder.path().join("q7.sql"),
        "FROM reason LIMIT 1; FROM date_dim LIMIT 2;",
    )
    .unwrap();
    let (_, out, _) = tpcds(&[
        "--queries=7",
        "--runs=2",
        "--query-dir",
        folder.path().to_str().unwrap(),
    ]);
    assert!(
        !out.contains("loaded") && out.contains("q7            3"),
        "{out}"
    );
    assert!(tpcds(&["--scale=2"]).2.contains("at scale 0.03"));
}

#[test]
fn the_demo_prints_plain_lines_and_ends() {
    let (status, out, errors) =
        outcome(terrane("demo").args(["--vehicles=2000", "--fences=2000", "--seconds=2"]));
    assert_eq!((status, &*errors), (0, ""));
    for part in [
        "  2 s ",
        "moves/s",
        " entered fence ",
        " left fence ",
        "layout: (",
    ] {
        assert!(
            out.contains(part) && !out.contains('\u{1b}'),
            "{part}: {out}"
        );
    }
}

#[test]
fn subscribe_prints_changes_without_waiting_for_an_end() {
    let script = "CREATE TABLE t (id INT); CREATE CONTINUOUS QUERY q AS FROM t; INSERT INTO t VALUES (7); DELETE FROM t; SUBSCRIBE q SINCE 0";
    let mut process = terrane(":memory:")
        .args(["--format=csv", "-c", script])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .take(3);
    let lines: Vec<_> = lines
        .map(|line| line.unwrap().split_once(',').unwrap().1.to_owned())
        .collect();
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(lines, ["_diff,id", "1,7", "-1,7"]);
}
