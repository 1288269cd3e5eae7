//! Text files as people save them. Each gives the clean file's names, types and values, or says what would settle it.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use terrane::Session;

use crate::fixture::{Folder, refusal, run, try_run};

const CLEAN: &str = "id,zip,Driver,speed,day,seen
1,00731,\"Zoë, café\",52.52,2024-03-14,2024-03-14 08:15:00
2,10001,\"two\nlines\",-3.5,2024-03-01,2024-03-01 20:05:00
";

async fn contents(session: &mut Session, source: &str) -> String {
    let columns = run(session, &format!("DESCRIBE SELECT * FROM {source}")).await;
    format!(
        "{columns}\n{}",
        run(session, &format!("FROM {source}")).await
    )
}

/// The clean file, with something done to each line's end and to each separator.
fn relaid(separator: &str, ends: [&str; 3]) -> String {
    let rows = CLEAN
        .replace(", c", "\u{1}")
        .replace("o\nl", "\u{2}")
        .replace(',', separator);
    let rows = rows
        .lines()
        .zip(ends)
        .map(|(row, end)| format!("{row}{end}"))
        .join("");
    rows.replace('\u{1}', ", c").replace('\u{2}', "o\nl")
}

fn with_times([day, other_day]: [&str; 2], [time, other_time]: [&str; 2]) -> String {
    let days = CLEAN
        .replace("2024-03-14", day)
        .replace("2024-03-01", other_day);
    days.replace("08:15:00", time)
        .replace("20:05:00", other_time)
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(unit)
        .collect()
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}

#[tokio::test]
async fn every_way_to_save_a_file_gives_the_clean_files_table() {
    let (folder, mut session) = Folder::new().await;
    let expected = contents(&mut session, &folder.write("clean.csv", CLEAN)).await;
    assert_eq!(
        expected.replace(" YES NULL NULL", ""),
        "id bigint\nzip text\nDriver text\nspeed double precision\nday date\nseen timestamp
1 00731 Zoë, café 52.52 2024-03-14 2024-03-14 08:15:00\n2 10001 two\nlines -3.5 2024-03-01 2024-03-01 20:05:00"
    );
    let (lines, whole_times) = (["\n"; 3], ["08:15:00", "20:05:00"]);
    let texts = [
        relaid(";", lines),
        relaid("\t", lines),
        relaid("|", lines),
        format!("sep=;\r\n{}", relaid(";", lines)),
        relaid(",", ["\r\n"; 3]),
        relaid(",", ["\r"; 3]),
        relaid(",", ["\r", "\r\n", ""]),
        format!("\u{feff}{CLEAN}"),
        format!("Fleet report\n{CLEAN}"),
        format!("Fleet report,,,,,\nExported,2024-03-15,,,,\n,,,,,\n{CLEAN}"),
        format!("Fleet, all of it\n\n{}", relaid(";", lines)),
        format!("\n\n{}", relaid(",", ["\n\n", "\n   \n", "\n,,,,,\n,,\n"])),
        relaid(",", [",\n"; 3]),
        format!("Who,,,When,,\n{CLEAN}Total,,,49.02,,\n"),
        CLEAN.replace("-3.5", "\u{2212}3.5"),
        CLEAN.replace("-3.5", "(3.5)"),
        CLEAN.replace("-3.5", "3.5-"),
        CLEAN.replace("-3.5", "－３．５"),
        CLEAN.replacen('\n', "\n,,,km/h,,[UTC]\n", 1),
        format!("```csv\n{CLEAN}```\n"),
        relaid(" , ", [" \n"; 3]),
        relaid(";", lines).replace('.', ","),
        CLEAN
            .replace("52.52", "\"52,52\"")
            .replace("-3.5", "\"-3,5\""),
        with_times(["2024/03/14", "2024/03/01"], whole_times),
        with_times(["14.03.2024", "01.03.2024"], ["08:15", "20:05"]),
        with_times(["14/03/2024", "01/03/2024"], whole_times),
        with_times(["3/14/2024", "3/1/2024"], ["8:15 AM", "8:05 PM"]),
        with_times(["14 Mar 2024", "1 Mar 2024"], ["8:15", "8:05:00\u{202f}pm"]),
        with_times(["2024-03-14", "2024-03-01"], ["08:15", "20:05"]),
    ];
    let encoded = [
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        latin1(CLEAN),
    ];
    let columns = "id INT, zip TEXT, driver TEXT, speed DECIMAL(5, 2), day DATE, seen TIMESTAMP";
    let names = ["a.csv", "A.TSV", "Zoë's [1] (copy).Txt"]
        .into_iter()
        .cycle();
    for (bytes, name) in texts.map(Vec::from).into_iter().chain(encoded).zip(names) {
        std::fs::write(folder.0.path().join(name), &bytes).unwrap();
        let (file, shown) = (
            folder.name(&name.replace('\'', "''")),
            String::from_utf8_lossy(&bytes),
        );
        assert_eq!(contents(&mut session, &file).await, expected, "{shown}");
        run(
            &mut session,
            &format!("CREATE OR REPLACE TABLE t ({columns})"),
        )
        .await;
        run(&mut session, &format!("COPY t FROM {file}")).await;
        let loaded = run(&mut session, "FROM t").await.replace("-3.50", "-3.5");
        assert!(
            loaded.len() > 100 && expected.ends_with(&loaded),
            "{shown}\n{loaded}"
        );
    }
}

#[tokio::test]
async fn what_settles_a_column_may_come_late_or_in_another_column() {
    let (folder, mut session) = Folder::new().await;
    let rows = "01/03/2024,02/03/2024,\"1,250\",\"a\nb\"\n".repeat(70_000);
    let file = folder.write(
        "late.csv",
        latin1(&format!(
            "a,b,n,note\n{rows}13/03/2024,02/03/2024,\"1,250,000\",£5\n"
        )),
    );
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT min(a), max(b), min(n), max(note), count(*) FROM {file}")
        )
        .await,
        "2024-03-01 2024-03-02 1250 £5 70001"
    );
    let file = folder.write("long.csv", format!("a,b,n,note\n{rows}1,2\n"));
    assert!(
        refusal(&mut session, &format!("FROM {file}"))
            .await
            .to_string()
            .contains("line 140002 has 2 fields")
    );
}

#[tokio::test]
async fn a_file_that_can_be_read_in_two_ways_names_the_option_that_settles_it() {
    let (folder, mut session) = Folder::new().await;
    for (bytes, causes, option, expected) in [
        (
            &b"at\n01/03/2024 08:15\n"[..],
            ["column \"at\"", "day from month"],
            "dateformat => '%d/%m/%Y'",
            "2024-03-01 08:15:00",
        ),
        (
            b"id,n\n1,\"1,234\"\n",
            ["column \"n\"", "comma"],
            "decimal_separator => ','",
            "1 1.234",
        ),
        (
            b"price\n52,52\n3,1\n",
            ["line 2", "2 fields"],
            "delim => ';'",
            "52.52\n3.1",
        ),
        (
            b"a,b\n1,2,3\n4,5,6\n",
            ["line 2", "3 fields"],
            "skip => 1",
            "1 2 3\n4 5 6",
        ),
        (
            b"n\0\n\x001\0",
            ["UTF-16", "mark"],
            "encoding => 'utf-16'",
            "1",
        ),
    ] {
        let file = folder.write("t.csv", bytes);
        let error = refusal(&mut session, &format!("FROM {file}"))
            .await
            .to_string();
        let name = option.split(' ').next().unwrap();
        assert!(
            causes
                .iter()
                .chain([&name])
                .all(|cause| error.contains(cause)),
            "{error}"
        );
        assert_eq!(
            run(&mut session, &format!("FROM read_csv({file}, {option})")).await,
            expected
        );
    }
    for text in [
        "name,note\nAnn,ok\nBob,late,sick\nCy,ok,3\nDi,ok,4",
        "name\nAnn\nSmith, Bob\nLee, Cy\nWu, Di",
        "lat;p\n52.520;1,5",
    ] {
        let file = folder.write("t.csv", text);
        assert_eq!(
            refusal(&mut session, &format!("FROM {file}"))
                .await
                .sqlstate(),
            "22P04",
            "{text}"
        );
    }
    for (name, text, expected) in [
        ("t.csv", "a;ip\n1;10.100.200.123", "1 10.100.200.123"),
        ("t.csv", "a;n\n1,5;1.200.123", "1.5 1200123"),
        (
            "t.csv",
            "Account;123\nPeriod;March\n\nday;sum\n14.03.2024;1,5",
            "2024-03-14 1.5",
        ),
        (
            "t.json",
            "{\"id\": 12345678901234567891}",
            "12345678901234567891",
        ),
    ] {
        assert_eq!(
            run(&mut session, &format!("FROM {}", folder.write(name, text))).await,
            expected
        );
    }
    let file = folder.write("t.csv", b"at,n,name\n08h15 14-03-24,NA, caf\xe9\n");
    let options = "timestampformat => '%Hh%M %d-%m-%y', nullstr => 'NA', encoding => 'latin-1', trim => false, header => true";
    assert_eq!(
        run(&mut session, &format!("FROM read_csv({file}, {options})")).await,
        "2024-03-14 08:15:00 NULL  café"
    );
}

#[tokio::test]
async fn json_and_geojson_are_decoded_as_csv_is() {
    let (folder, mut session) = Folder::new().await;
    let feature = r#"{"type": "Feature", "properties": {"name": "Zoë café"},
        "geometry": {"type": "Point", "coordinates": [1, 2]}}"#;
    for (name, text) in [
        ("a.json", "{\r\n  \"name\": \"Zoë café\"\r\n}\r\n\r\n"),
        ("b.JSON", "\n[\n{\"name\": \"Zoë café\"}\n]"),
        ("c.geojson", feature),
    ] {
        for bytes in [
            text.into(),
            format!("\u{feff}{text}").into(),
            utf16(text, u16::to_le_bytes),
            latin1(text),
        ] {
            let file = folder.write(name, bytes);
            assert_eq!(
                run(&mut session, &format!("SELECT name FROM {file}")).await,
                "Zoë café",
                "{name}"
            );
        }
    }
    for cut in [
        "[{\"a\": 1}, {\"a\": 2}",
        "[{\"a\": 1}] [{\"a\": 2}]",
        "[1, 2]",
    ] {
        let file = folder.write("cut.json", cut);
        assert_eq!(
            refusal(&mut session, &format!("FROM {file}"))
                .await
                .sqlstate(),
            "22P04",
            "{cut}"
        );
    }
}

#[tokio::test]
async fn what_only_looks_like_a_unit_or_a_negative_number_stays() {
    let (folder, mut session) = Folder::new().await;
    for (text, rows) in [
        ("a,b\n(1),18-\n(2),65-\n", "(1) 18-\n(2) 65-"),
        ("a,b\n7,1\n(2),65-\n", "7 1\n-2 -65"),
        ("unit,n\nkm,\nm,3\n", "km NULL\nm 3"),
        ("code\nA1\n12\n", "A1\n12"),
    ] {
        let file = folder.write("a.csv", text);
        assert_eq!(run(&mut session, &format!("FROM {file}")).await, rows);
    }
}

#[tokio::test]
async fn a_json_fields_type_fits_its_every_value_or_its_line_is_named() {
    let (folder, mut session) = Folder::new().await;
    let first = r#"{"n": 1, "long": 9007199254740993, "mixed": 1, "tags": [], "at": {"x": 1}}"#;
    let last =
        r#"{"n": 0.5, "long": 0.5, "mixed": "a", "tags": [2], "at": {"y": true}, "late": 3}"#;
    let many = format!("{first}\n").repeat(20_000);
    let file = folder.write("a.json", format!("{many}{last}"));
    let sql = format!(
        "SELECT min(n), max(long), max(mixed), max(tags[1]), count(at.y), max(late) FROM {file}"
    );
    assert_eq!(
        run(&mut session, &sql).await,
        "0.5 9007199254740993 a 2 1 3"
    );

    let deep = format!("{{\"a\": {}{}}}", "[".repeat(9999), "]".repeat(9999));
    for (end, cause) in [
        (
            r#"{"tags": 5}"#,
            "\"tags\" is a single value in the row at line 20001, and a list",
        ),
        ("{\"n\": 1,\n\"m\" 2}", "line 20002 is not JSON"),
        (&deep, "line 20001 has values nested"),
    ] {
        let file = folder.write("a.json", format!("{many}{end}"));
        let error = refusal(&mut session, &format!("FROM {file}")).await;
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn mangled_json_is_refused_or_has_the_objects_that_serde_finds() {
    let (folder, mut session) = Folder::new().await;
    let (good, mut read) = (
        r#"[{"a": "x\"}", "b": [1, 2]},{"a": "\\"}, {"c": {"d": 2.5}}]"#,
        0,
    );
    let random = &mut StdRng::seed_from_u64(5);
    for _ in 0..400 {
        let (mut text, place) = (good.to_owned(), random.random_range(0..good.len()));
        let other = ["", "\n", " ", ",", "\"", "\\", "{", "}", "[", "]", "1"].choose(random);
        text.replace_range(place..place + random.random_range(0..2), other.unwrap());
        let file = folder.write("a.json", &text);
        let expected = serde_json::from_str::<Vec<serde_json::Value>>(&text.replace(",]", "]"));
        match try_run(&mut session, &format!("SELECT count(*) FROM {file}")).await {
            Ok(count) => {
                assert_eq!(count, expected.expect(&text).len().to_string(), "{text}");
                read += 1;
            }
            Err(error) => assert_eq!(error.sqlstate(), "22P04", "{text}: {error}"),
        }
    }
    assert!(read > 40, "{read}");
}

const PIECES: [&str; 16] = [
    ",", ";", "\t", "|", "\"", "\n", "\r", " ", "é", "a", "1", "0", ".", "-", "3/4/2024", "sep=",
];

fn jumble(random: &mut StdRng, most: usize) -> String {
    (0..random.random_range(1..=most))
        .map(|_| *PIECES.choose(random).unwrap())
        .collect()
}

#[tokio::test]
async fn any_text_comes_back_from_a_file_and_no_jumble_is_a_fault() {
    let (folder, mut session) = Folder::new().await;
    let (mut random, file) = (StdRng::seed_from_u64(11), folder.name("t.csv"));
    for _ in 0..60 {
        run(&mut session, "CREATE OR REPLACE TABLE t (a TEXT, b TEXT)").await;
        for _ in 0..random.random_range(1..5) {
            let row = [0; 2].map(|_| random.random_bool(0.7).then(|| jumble(&mut random, 5)));
            let row = row.map(terrane::ScalarValue::Utf8);
            session
                .sql_with("INSERT INTO t VALUES ($1, $2)", row)
                .await
                .unwrap();
        }
        let expected = run(&mut session, "FROM t").await;
        for sql in [
            &format!("COPY t TO {file}"),
            "TRUNCATE t",
            &format!("COPY t FROM {file}"),
        ] {
            run(&mut session, sql).await;
        }
        assert_eq!(run(&mut session, "FROM t").await, expected);
    }
    for _ in 0..1500 {
        let text = jumble(&mut random, 24);
        folder.write("t.csv", &text);
        if let Err(error) = try_run(&mut session, &format!("FROM {file}")).await {
            assert!(
                error.sqlstate() == "22P04" && !error.to_string().contains("changed"),
                "{text:?}: {error}"
            );
        }
    }
}
