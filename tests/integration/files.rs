//! Files as tables, and COPY.

use std::fs;

use crate::fixture::{Folder, refusal, run};

#[tokio::test]
async fn every_format_gives_back_what_was_copied_to_it() {
    let (folder, mut session) = Folder::new().await;
    let columns =
        "\"Id\" BIGINT, x DOUBLE, note TEXT, at TIMESTAMP, price DECIMAL(20, 2), tags TEXT[]";
    run(&mut session, &format!("CREATE TABLE t ({columns})")).await;
    let rows = "(1, 0.1, 'a, \"b\"\né', '2024-03-01 08:00:10.25', 12.30, ['p, q', 'null', '', NULL]), (2, NULL, '007', NULL, NULL, NULL), (3, NULL, '', NULL, NULL, NULL), (4, 1, NULL, NULL, NULL, NULL)";
    run(&mut session, &format!("INSERT INTO t VALUES {rows}")).await;
    let expected = run(&mut session, "FROM t").await;
    for name in [
        "t.parquet",
        "t.csv",
        "t [1].TSV",
        "t.csv.gz",
        "t.json",
        "t.jsonl.zst",
    ] {
        let file = folder.name(name);
        let copied = session.sql(&format!("COPY t TO {file}")).await.unwrap();
        assert_eq!(copied.rows_affected(), Some(4));
        run(
            &mut session,
            &format!("CREATE OR REPLACE TABLE back ({columns})"),
        )
        .await;
        run(&mut session, &format!("COPY back FROM {file}")).await;
        assert_eq!(run(&mut session, "FROM back").await, expected, "{name}");
        assert_eq!(
            run(&mut session, &format!("SELECT x FROM {file} WHERE id = 1")).await,
            "0.1"
        );
    }
}

#[tokio::test]
async fn a_csv_columns_type_fits_its_every_row() {
    let (folder, mut session) = Folder::new().await;
    let rows = "1,731,2024-03-01,true,1,,2024-03-01T08:00:00Z\r\n".repeat(20_000);
    let last = "1.5,00731,2024-03-01 08:15:00,FALSE,2,,2024-03-01 08:00:00+02:00";
    let file = folder.write(
        "t.csv",
        format!("\u{feff}Late,zip,at,ok,n,N,\r\n{rows}{last}"),
    );
    run(&mut session, &format!("CREATE TABLE t AS FROM {file}")).await;
    assert_eq!(
        run(
            &mut session,
            "SELECT column_name, data_type FROM information_schema.columns"
        )
        .await,
        "Late double precision\nzip text\nat timestamp\nok boolean\nn bigint\nN_1 text\ncolumn6 timestamptz"
    );
    assert_eq!(
        run(&mut session, "FROM t OFFSET 20000").await,
        "1.5 00731 2024-03-01 08:15:00 false 2 NULL 2024-03-01 06:00:00+00:00"
    );
}

#[tokio::test]
async fn a_first_row_is_a_header_only_if_it_looks_like_one() {
    let (folder, mut session) = Folder::new().await;
    run(
        &mut session,
        "CREATE TABLE t (id INT, x DOUBLE, name TEXT DEFAULT 'none')",
    )
    .await;
    for (contents, options) in [
        ("1,0.5,a\n", ""),
        ("X,id\n0.5,2\n", ""),
        ("key,value,label\n3,0.5,c\n", ""),
        ("1;2;3\n4;0.5;d\n", "(HEADER, DELIMITER ';')"),
        ("", ""),
    ] {
        run(
            &mut session,
            &format!("COPY t FROM {} {options}", folder.write("t.csv", contents)),
        )
        .await;
    }
    assert_eq!(
        run(&mut session, "FROM t").await,
        "1 0.5 a\n2 0.5 none\n3 0.5 c\n4 0.5 d"
    );

    let file = folder.write("bare.txt", "1|a\n2|b\n");
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT sum(column0) FROM read_csv({file}, delim => '|')")
        )
        .await,
        "3"
    );
}

#[tokio::test]
async fn a_glob_finds_the_files_that_are_there_now() {
    let (folder, mut session) = Folder::new().await;
    let total = format!("SELECT sum(n) FROM {}", folder.name("part-*.csv"));
    folder.write("part-1.csv", "n\n1\n");
    assert_eq!(run(&mut session, &total).await, "1");
    folder.write("part-2.csv", "n\n2.5\n");
    assert_eq!(run(&mut session, &total).await, "3.5");
    folder.write("part-3.csv", "m\n4\n");
    assert!(
        refusal(&mut session, &total)
            .await
            .to_string()
            .contains("part-3.csv has other columns")
    );

    let array = folder.write("a.json", "[{\"N\": 1},\n {\"N\": 2}]");
    assert_eq!(
        run(&mut session, &format!("SELECT sum(a.n) FROM {array}")).await,
        "3"
    );
}

#[tokio::test]
async fn a_bad_file_is_named_with_the_cause_and_loads_nothing() {
    let (folder, mut session) = Folder::new().await;
    run(&mut session, "CREATE TABLE t (id INT, x DOUBLE)").await;
    for (name, contents, cause) in [
        ("short.csv", &b"id,x\n1,2\n3\n"[..], "line 3"),
        ("word.csv", b"id,x\n1,2\n3,fast\n", "'fast'"),
        ("first.csv", b"1,fast\n3,4\n", "'fast'"),
        ("swapped.csv", b"x,key\n1,2\n", "\"key\""),
        ("quote.csv", b"id,x\n1,\"2\n3,4\n", "line 2 opens a quote"),
        ("cut.parquet", b"PAR1 and no more", "footer"),
        ("cut.json", b"{\"id\": 1}\n{\"id\": ", "EOF"),
        ("what.xlsx", b"", "format"),
    ] {
        let error = refusal(
            &mut session,
            &format!("COPY t FROM {}", folder.write(name, contents)),
        )
        .await;
        assert!(
            error.to_string().contains(name) && error.to_string().contains(cause),
            "{error}"
        );
    }
    let missing = refusal(&mut session, &format!("FROM {}", folder.name("none.csv"))).await;
    assert_eq!(missing.sqlstate(), "58P01");
    assert_eq!(run(&mut session, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_failed_export_leaves_the_old_file() {
    let (folder, mut session) = Folder::new().await;
    let file = folder.write("out.csv", "old");
    let copy =
        format!("COPY (SELECT 1 / (i - 50000) FROM generate_series(1, 60000) g(i)) TO {file}");
    assert_eq!(refusal(&mut session, &copy).await.sqlstate(), "22012");
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
    assert_eq!(
        fs::read_to_string(folder.0.path().join("out.csv")).unwrap(),
        "old"
    );
}

#[tokio::test]
async fn empty_quotes_are_a_string_unless_every_value_has_quotes() {
    let (folder, mut session) = Folder::new().await;
    for (contents, options, expected) in [
        ("n,s\n1,\"\"\n\"\",\n", "", "1 0\nNULL NULL"),
        ("n,s\n1,\"\"\n", ", nullstr => ''", "1 NULL"),
        ("n,s\n\"1\",\"\"\n\"\",\"a\"\n", "", "1 NULL\nNULL 1"),
    ] {
        let file = folder.write("a.csv", contents);
        let query = format!("SELECT n, length(s) FROM read_csv({file}{options})");
        assert_eq!(run(&mut session, &query).await, expected, "{contents}");
    }
}

#[tokio::test]
async fn a_csv_file_of_one_column_keeps_its_null_rows() {
    let (folder, mut session) = Folder::new().await;
    let file = folder.name("one.csv");
    run(
        &mut session,
        &format!("COPY (VALUES ('a'), (NULL), ('b')) TO {file}"),
    )
    .await;
    assert_eq!(
        run(&mut session, &format!("FROM {file}")).await,
        "a\nNULL\nb"
    );
}

#[tokio::test]
async fn a_star_stays_in_its_folder_and_two_go_through_any() {
    let (folder, mut session) = Folder::new().await;
    for (name, n) in [
        ("a", 1),
        ("y=1/b", 10),
        ("sub #/c", 100),
        ("sub #/deep/d", 1000),
    ] {
        for ending in ["csv", "parquet"] {
            let file = folder.name(&format!("{name}.{ending}"));
            run(&mut session, &format!("COPY (SELECT {n} AS n) TO {file}")).await;
        }
    }
    for (glob, total) in [("*", "1"), ("*/*", "110"), ("**/*", "1111")] {
        for ending in ["csv", "parquet"] {
            let sql = format!(
                "SELECT sum(n) FROM {}",
                folder.name(&format!("{glob}.{ending}"))
            );
            assert_eq!(run(&mut session, &sql).await, total, "{sql}");
        }
    }
    let cut_short = refusal(
        &mut session,
        "COPY (SELECT 1) TO 's3://bucket/report#2.csv'",
    )
    .await;
    assert!(cut_short.to_string().contains("%23"), "{cut_short}");
}

#[tokio::test]
async fn a_nan_in_parquet_is_not_skipped() {
    let (folder, mut session) = Folder::new().await;
    let file = folder.name("nan.parquet");
    let rows = "SELECT column1::DOUBLE AS x FROM (VALUES ('1'), ('NaN'), ('1'))";
    run(&mut session, &format!("COPY ({rows}) TO {file}")).await;
    for test in [
        "x > 5",
        "5 <= x",
        "x <> 1",
        "x = 'NaN'::DOUBLE",
        "x NOT IN (1, 2, 3, 4)",
    ] {
        let sql = format!("SELECT x FROM {file} WHERE {test}");
        assert_eq!(run(&mut session, &sql).await, "NaN", "{test}");
    }
    assert_eq!(
        run(&mut session, &format!("SELECT max(x) FROM {file}")).await,
        "NaN"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_keep_their_order_through_files_of_many_chunks() {
    let (folder, mut session) = Folder::new().await;
    let rows = "SELECT i, [i, 1] AS pair, 'a \"}\n{' || i AS note FROM range(140000) g(i)";
    let [csv, json, parquet] =
        ["csv", "json", "parquet"].map(|ending| folder.name(&format!("a.{ending}")));
    for file in [&csv, &json, &parquet] {
        run(&mut session, &format!("COPY ({rows}) TO {file}")).await;
    }
    let lines = fs::read_to_string(folder.0.path().join("a.json")).unwrap();
    let array = folder.write("b.json", format!("[{}]", lines.trim().replace('\n', ",")));
    let unbroken = folder.write("c.json", lines.replace('\n', ""));
    let expected = run(&mut session, rows).await;
    for file in [csv, json, parquet, array, unbroken] {
        assert!(
            run(&mut session, &format!("FROM {file}")).await == expected,
            "{file}"
        );
    }
}
