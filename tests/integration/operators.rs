//! terrane's operators beside DataFusion's, on random queries: with one thread and several, and short of memory.

use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;
use terrane::{Database, DatabaseBuilder, ErrorKind, Session, Sizes};

use crate::fixture::{self, refusal, run, try_run};
use crate::workers::Site;

/// Floats are multiples of a quarter, so that their sums are exact in any order.
const COLUMNS: [(&str, &str); 11] = [
    ("id", "i"),
    ("few", "nullif(i % 7, 3)::INT"),
    ("many", "nullif(i * 7919 % 30011, 5) - 9000"),
    ("far", "(i % 19 - 9) * 1000000000000000000"),
    ("word", "CASE WHEN i % 13 > 0 THEN 'w' || (i % 11) END"),
    (
        "phrase",
        "'a phrase too long to be inline ' || (i * 31 % 20011)",
    ),
    ("price", "(nullif(i % 997, 1) * 0.25 - 70)::DECIMAL(7, 2)"),
    (
        "wide",
        "((i % 23 - 11)::DECIMAL(19, 0) * 1000000000000000000)::DECIMAL(30, 1)",
    ),
    ("share", "nullif(i % 9 - 4, 2)::DOUBLE / 4"),
    ("flag", "nullif(i % 3, 2) = 1"),
    ("day", "DATE '2024-01-01' + nullif(i % 50, 9)::INT"),
];
const AGGREGATES: [&str; 14] = [
    "count(*)",
    "count(word)",
    "sum(few)",
    "sum(price)",
    "sum(wide)",
    "avg(price)",
    "sum(share)",
    "sum(price * few - 1.5)",
    "min(phrase)",
    "max(day)",
    "bool_or(flag)",
    "count(DISTINCT few)",
    "sum(price) FILTER (WHERE flag)",
    "sum(CASE WHEN word = 'w2' THEN price END)",
];

/// One session with our operators, one with DataFusion's, and the plans that the first has had.
struct Pair {
    ours: Session,
    stock: Session,
    plans: String,
    chance: StdRng,
}

impl Pair {
    async fn new(builder: DatabaseBuilder, rows: usize) -> Self {
        Self::of(
            builder
                .threads(3.try_into().unwrap())
                .open(":memory:")
                .await
                .unwrap(),
            rows,
        )
        .await
    }

    async fn of(database: Database, rows: usize) -> Self {
        let (ours, mut stock) = (database.session(), database.session());
        let columns = COLUMNS
            .map(|(name, value)| format!("{value} AS {name}"))
            .join(", ");
        for (table, rows) in [("t", rows), ("u", 60)] {
            run(
                &mut stock,
                &format!("CREATE TABLE {table} AS SELECT {columns} FROM range({rows}) g(i)"),
            )
            .await;
        }
        for sql in [
            "OPTIMIZE",
            "DELETE FROM t WHERE id % 17 = 4",
            "SET terrane.own_operators = false",
            "SET terrane.local_rows = 1000000",
        ] {
            run(&mut stock, sql).await;
        }
        Self {
            ours,
            stock,
            plans: String::new(),
            chance: StdRng::seed_from_u64(rows as u64),
        }
    }

    async fn small() -> Self {
        Self::new(fixture::small(), 900).await
    }

    /// Enough rows for several threads, and for them to share tables.
    async fn large() -> Self {
        let sizes = Sizes {
            row_group_rows: 20_000,
            ..Sizes::default()
        };
        Self::new(Database::builder().sizes(sizes), 110_000).await
    }

    /// Compares the rows' count and a sum of their hashes, which spares printing them.
    async fn compare(&mut self, query: &str, columns: usize) {
        let names = (0..columns).map(|place| format!("c{place}")).collect_vec();
        let text = names
            .iter()
            .map(|name| format!("coalesce({name}::TEXT, 'NULL')"))
            .join(" || '|' || ");
        let sql = format!(
            "SELECT count(*), sum(ascii(h) * 961 + ascii(substr(h, 2)) * 31 + ascii(substr(h, 3)))
             FROM (SELECT md5({text}) AS h FROM ({query}) q({}))",
            names.join(", ")
        );
        assert_eq!(
            run(&mut self.ours, &sql).await,
            run(&mut self.stock, &sql).await,
            "{query}"
        );
        self.plans += &run(&mut self.ours, &format!("EXPLAIN {sql}")).await;
    }

    fn one<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices.choose(&mut self.chance).unwrap()
    }

    fn columns(&mut self, least: usize, most: usize) -> Vec<&'static str> {
        let count = self.chance.random_range(least..=most);
        COLUMNS
            .sample(&mut self.chance, count)
            .map(|(name, _)| *name)
            .collect()
    }

    /// Columns reach an operator whole, filtered, fetched by a join, padded by one, or from several sources in turn.
    fn relation(&mut self) -> &'static str {
        self.one(&[
            "t",
            "(FROM t WHERE few > 1 AND price < 100)",
            "(FROM t WHERE id < 0)",
            "(SELECT t.id, u.few, t.many, u.far, u.word, u.phrase, t.price, u.wide, t.share, u.flag, t.day FROM t JOIN u ON t.id % 70 = u.id)",
            "(SELECT t.id, t.few, u.many, t.far, u.word, t.phrase, u.price, t.wide, u.share, t.flag, u.day FROM t LEFT JOIN u ON t.id % 70 = u.id)",
            "(SELECT t.id, u.* EXCLUDE (id) FROM t JOIN u ON t.few = u.id UNION ALL SELECT -1 - t.id, u.* EXCLUDE (id) FROM t JOIN u ON t.few = u.id - 5)",
        ])
    }

    async fn group(&mut self) {
        let (keys, relation) = (self.columns(0, 3), self.relation());
        let calls = AGGREGATES
            .sample(&mut self.chance, 3)
            .copied()
            .collect_vec();
        let all = keys.join(", ");
        let clause = match self.chance.random_range(0..6) {
            _ if keys.is_empty() => String::new(),
            0 => format!("GROUP BY ROLLUP ({all})"),
            1 => format!("GROUP BY CUBE ({all})"),
            2 => format!(
                "GROUP BY GROUPING SETS (({all}), ({0}), ({0}), ())",
                keys[0]
            ),
            _ => format!("GROUP BY {all}"),
        };
        let mut items = keys
            .iter()
            .chain(&calls)
            .map(|item| item.to_string())
            .collect_vec();
        items.extend(keys.first().map(|key| format!("grouping({key})")));
        self.compare(
            &format!("SELECT {} FROM {relation} {clause}", items.join(", ")),
            items.len(),
        )
        .await;
    }

    async fn window(&mut self) {
        let (partition, order, relation) =
            (self.columns(0, 2), self.columns(1, 2), self.relation());
        let mut order = order
            .iter()
            .map(|key| {
                format!(
                    "{key} {}",
                    self.one(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"])
                )
            })
            .join(", ");
        let call = self.one(&[
            "rank()",
            "rank()",
            "dense_rank()",
            "row_number()",
            "sum(price)",
            "avg(share)",
            "count(word)",
            "max(phrase)",
            "min(few)",
            "lag(price)",
            "lead(phrase, 2, 'none')",
            "lag(few, -3, 7)",
        ]);
        let frame = self.one(&[
            "",
            "",
            "ROWS UNBOUNDED PRECEDING",
            "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
            "ROWS 4 PRECEDING",
            "ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING",
            "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
            "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING",
        ]);
        if call == "row_number()" || call.starts_with('l') || !frame.is_empty() {
            order += ", id + 0";
        }
        let partition = if partition.is_empty() {
            String::new()
        } else {
            format!("PARTITION BY {}", partition.join(", "))
        };
        let kept = if call.ends_with("()") {
            self.one(&["true", "w <= 3", "w = 1", "w < 1"])
        } else {
            "true"
        };
        self.compare(&format!("FROM (SELECT id, {call} OVER ({partition} ORDER BY {order} {frame}) AS w FROM {relation}) WHERE {kept}"), 2).await;
    }

    async fn join(&mut self) {
        let (keys, large) = (self.columns(1, 3), self.relation());
        let small = self.one(&["u", "(FROM u WHERE id < 0)", "(FROM u WHERE id % 13 = 5)"]);
        let (a, b) = if self.chance.random() {
            (large, small)
        } else {
            (small, large)
        };
        let equals = self.one(&["=", "=", "IS NOT DISTINCT FROM"]);
        let on = keys
            .iter()
            .map(|key| format!("(a.{key} {equals} b.{key})"))
            .join(" AND ")
            + self.one(&["", " AND a.id % 4 < b.id % 3"]);
        let rest = match self.one(&[
            "INNER",
            "LEFT",
            "RIGHT",
            "FULL",
            "EXISTS",
            "NOT EXISTS",
            "id < 9 OR EXISTS",
            "NOT IN",
        ]) {
            "NOT IN" => format!(
                "0 FROM {a} a WHERE {0} NOT IN (SELECT {0} FROM {b})",
                keys[0]
            ),
            test if test.ends_with("EXISTS") => {
                format!("0 FROM {a} a WHERE {test} (SELECT 1 FROM {b} b WHERE {on})")
            }
            kind => format!("b.phrase FROM {a} a {kind} JOIN {b} b ON {on}"),
        };
        self.compare(&format!("SELECT a.id, a.word, {rest}"), 3)
            .await;
    }

    /// Some overflow, and some would in rows that do not take their branch.
    fn number(&mut self, depth: usize) -> String {
        match self.chance.random_range(0..if depth == 0 { 1 } else { 8 }) {
            0 | 1 => self
                .one(&[
                    "few",
                    "many",
                    "price",
                    "price",
                    "far",
                    "wide",
                    "id",
                    "3",
                    "0.125",
                    "-2147483647",
                    "NULL::INT",
                ])
                .to_owned(),
            2..=4 => format!(
                "({} {} {})",
                self.number(depth - 1),
                self.one(&["+", "-", "*"]),
                self.number(depth - 1)
            ),
            5 => format!(
                "coalesce({}, {})",
                self.number(depth - 1),
                self.number(depth - 1)
            ),
            6 => format!(
                "({})::{}",
                self.number(depth - 1),
                self.one(&["BIGINT", "INT", "DECIMAL(9, 3)", "DECIMAL(30, 4)"])
            ),
            _ => format!(
                "CASE WHEN {} THEN {} {} END",
                self.test(1),
                self.number(depth - 1),
                self.one(&["", "ELSE 0", "ELSE price"])
            ),
        }
    }

    fn test(&mut self, depth: usize) -> String {
        if depth > 0 && self.chance.random() {
            return format!(
                "({} {} {})",
                self.test(depth - 1),
                self.one(&["AND", "OR"]),
                self.test(depth - 1)
            );
        }
        let long = "phrase IN ('a phrase too long to be inline 31', 'a phrase too long to be inline 62', 'a ph', '')";
        self.one(&[
            "word = 'w2'",
            "word IN ('w1', 'w10', NULL)",
            long,
            "few BETWEEN 1 AND 4",
            "far = 0",
            "price < 10",
            "flag",
            "length(word) > 2",
            "word <> 'w3'",
        ])
        .to_owned()
    }

    async fn formula(&mut self) {
        let (relation, number, test) = (self.relation(), self.number(3), self.test(3));
        let items = self
            .one(&[
                "max({}), count({})",
                "sum({}), avg({})",
                "max(({}) / 2), count(*)",
            ])
            .replace("{}", &number);
        let sql =
            format!("SELECT id % 50, {items} FROM {relation} WHERE {test} GROUP BY 1 ORDER BY 1");
        let (ours, stock) = (
            try_run(&mut self.ours, &sql).await,
            try_run(&mut self.stock, &sql).await,
        );
        // Doubles are added in any order.
        let rounded = |rows: String| {
            rows.split_whitespace()
                .map(|cell| {
                    cell.parse::<f64>()
                        .ok()
                        .filter(|_| items.contains("avg"))
                        .map_or(cell.to_owned(), |value| format!("{value:.9e}"))
                })
                .join(" ")
        };
        assert_eq!(ours.map(rounded).ok(), stock.map(rounded).ok(), "{sql}");
        self.plans += &try_run(&mut self.ours, &format!("EXPLAIN {sql}"))
            .await
            .unwrap_or_default();
    }

    fn assert_planned(&self, operators: &[&str]) {
        operators
            .iter()
            .for_each(|operator| assert!(self.plans.contains(operator), "{operator}"));
    }
}

fn rounds(usual: usize) -> usize {
    std::env::var("TERRANE_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_are_datafusions() {
    let mut pair = Pair::small().await;
    for _ in 0..rounds(100) {
        pair.group().await;
    }
    pair.assert_planned(&["GroupExec", "levels=", "TotalExec"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn formulas_are_datafusions() {
    let mut pair = Pair::small().await;
    for _ in 0..rounds(250) {
        pair.formula().await;
    }
    pair.assert_planned(&["narrow(", "word in (w2)", ") or ("]);
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_by_a_joined_tables_text_hold_when_its_most_varied_column_repeats_late() {
    let mut pair = Pair::large().await;
    for most in [10_000, 25_000] {
        let names = format!("(SELECT id, phrase, word FROM t WHERE id < {most})");
        pair.compare(&format!("SELECT n.phrase, n.word, max(t.day) FROM t JOIN {names} n ON t.id % 30000 = n.id GROUP BY 1, 2"), 3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_are_datafusions() {
    let mut pair = Pair::small().await;
    for _ in 0..rounds(160) {
        pair.window().await;
    }
    pair.assert_planned(&["WindowExec", "LeadersExec"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_are_datafusions() {
    let mut pair = Pair::small().await;
    for _ in 0..rounds(120) {
        pair.join().await;
    }
    pair.assert_planned(&["[Full]", "[Left]", "[Right]", "Semi]", "Anti]", "Mark]"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_give_what_datafusion_gives_alone() {
    let site = Site::with_workers(100);
    let mut pair = Pair::of(site.open(fixture::small()).await, 900).await;
    for _ in 0..rounds(40) {
        pair.group().await;
        pair.formula().await;
        pair.window().await;
        pair.join().await;
    }
    pair.assert_planned(&["GroupExec", "WindowExec", "JoinExec", "sent by hash"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn threads_that_share_tables_give_the_same() {
    let mut pair = Pair::large().await;
    pair.compare(
        "SELECT many, phrase, sum(price), max(word) FROM t GROUP BY ROLLUP (phrase, many)",
        4,
    )
    .await;
    pair.compare(
        "SELECT a.id, b.id FROM t a FULL JOIN t b ON a.phrase = b.phrase AND a.many = b.many + 1",
        2,
    )
    .await;
    pair.compare("SELECT word, CASE WHEN id < 90000 THEN word ELSE phrase END, count(*) FROM t WHERE few > 0 GROUP BY 1, 2", 3).await;
    for _ in 0..rounds(3) {
        pair.group().await;
        pair.window().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_windows_and_joins_go_to_disk_when_memory_is_short() {
    let database = Database::builder()
        .threads(2.try_into().unwrap())
        .memory_limit(24 << 20)
        .open(":memory:")
        .await
        .unwrap();
    let mut session = database.session();
    run(&mut session, "CREATE TABLE t AS SELECT i, 'some text that takes room ' || (i / 2) AS name FROM range(600000) g(i)").await;
    let groups = "SELECT count(*), sum(n), max(total) FROM (SELECT count(*) AS n, sum(i) AS total FROM t GROUP BY name)";
    assert_eq!(run(&mut session, groups).await, "300000 600000 1199997");
    let plan = run(&mut session, &format!("EXPLAIN ANALYZE {groups}")).await;
    assert!(
        plan.lines()
            .any(|line| line.contains("GroupExec") && line.contains("spilled_rows=")),
        "{plan}"
    );

    let ranks =
        "SELECT sum(n) FROM (SELECT rank() OVER (PARTITION BY i / 2 ORDER BY i) AS n FROM t)";
    assert_eq!(run(&mut session, ranks).await, "900000");
    let join = "SELECT max(a.i + b.i) FROM t a JOIN t b ON a.name = b.name";
    assert_eq!(run(&mut session, join).await, "1199998");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_on_disk_gives_what_datafusion_gives_in_memory() {
    let mut pair = Pair::new(Database::builder().memory_limit(4 << 20), 24_000).await;
    pair.stock = Pair::new(Database::builder(), 24_000).await.stock;
    run(&mut pair.ours, "SET terrane.order_joins = false").await;
    // Many keys; then nearly all rows with one key, and no key at all, which no division makes smaller.
    for (other, on) in [
        ("t", "a.many = b.many + 1 AND a.word = b.word"),
        ("u", "a.id / 23000 = b.id % 3 AND a.id % 9000 < b.id - 40"),
        ("(FROM u WHERE id > 50)", "a.id % 9000 < b.id - 55"),
    ] {
        let joins = ["INNER", "LEFT", "RIGHT", "FULL"]
            .map(|kind| format!("b.id FROM t a {kind} JOIN {other} b ON {on}"));
        let tests = ["EXISTS", "NOT EXISTS", "a.id < 9 OR EXISTS"]
            .map(|test| format!("0 FROM t a WHERE {test} (SELECT 1 FROM {other} b WHERE {on})"));
        for rest in joins.into_iter().chain(tests) {
            let query = format!("SELECT a.id, a.phrase, {rest}");
            pair.compare(&query, 3).await;
            let plan = run(&mut pair.ours, &format!("EXPLAIN ANALYZE {query}")).await;
            let has_spilled =
                |line: &str| line.contains("JoinExec") && line.contains("spilled_rows=");
            assert!(plan.lines().any(has_spilled), "{plan}");
        }
    }
    for values in [
        "many FROM t",
        "many FROM t WHERE many > 0",
        "id FROM t WHERE id < 0",
    ] {
        let query = format!("SELECT id, phrase FROM t WHERE many NOT IN (SELECT {values})");
        pair.compare(&query, 2).await;
    }
}

#[tokio::test]
async fn key_indexes_take_their_memory_from_queries() {
    let database = Database::builder()
        .memory_limit(16 << 20)
        .threads(1.try_into().unwrap());
    let mut session = database.open(":memory:").await.unwrap().session();
    let list = "SELECT cardinality(array_agg(i)) FROM range(1150000) g(i)";
    assert_eq!(run(&mut session, list).await, "1150000");
    run(&mut session, "CREATE TABLE t (i BIGINT PRIMARY KEY)").await;
    run(&mut session, "INSERT INTO t FROM range(80000)").await;
    assert_eq!(
        refusal(&mut session, list).await.kind(),
        ErrorKind::OutOfMemory
    );
    run(&mut session, "DROP TABLE t").await;
    assert_eq!(run(&mut session, list).await, "1150000");
}

/// On one thread, the timer fires only if the operators give way.
#[tokio::test]
async fn a_join_that_gives_no_rows_can_be_cancelled() {
    let mut session = Database::open(":memory:").await.unwrap().session();
    run(
        &mut session,
        "CREATE TABLE t AS SELECT i, 1 AS one FROM range(300000) g(i)",
    )
    .await;
    for on in ["a.one = b.one AND a.i + b.i < 0", "a.i + b.i < 0"] {
        let endless = format!("SELECT count(*) FROM t a JOIN t b ON {on}");
        assert!(
            tokio::time::timeout(Duration::from_millis(300), run(&mut session, &endless))
                .await
                .is_err()
        );
    }
    assert_eq!(run(&mut session, "SELECT sum(one) FROM t").await, "300000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deep_plan_has_the_stack_that_it_needs() {
    let mut pair = Pair::small().await;
    let joins = (1..150)
        .map(|n| format!("LEFT JOIN u u{n} ON u{n}.id = u{}.id", n - 1))
        .join(" ");
    assert_eq!(
        run(
            &mut pair.ours,
            &format!("SELECT sum(u149.id) FROM u u0 {joins}")
        )
        .await,
        "1770"
    );
}
