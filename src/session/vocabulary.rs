//! The names that a statement may use, for completion and for suggestions.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::execution::SessionState;
use datafusion::logical_expr::Documentation;

use super::Session;

/// Each one's name, syntax and description.
const TABLE_FUNCTIONS: [[&str; 3]; 11] = [
    [
        "association_rules",
        "association_rules((query), min_support | min_count => n, min_confidence => c [, max_size => n])",
        "The rules that hold in the query's baskets, with their confidence and lift.",
    ],
    [
        "changes",
        "changes('query', since => commit)",
        "The rows that entered and left a continuous query after a commit.",
    ],
    [
        "frequent_itemsets",
        "frequent_itemsets((query), min_support | min_count => n [, max_size => n] [, kind => 'all' | 'closed' | 'maximal'])",
        "The sets of items that many of the query's baskets have.",
    ],
    [
        "generate_series",
        "generate_series(start, stop [, step])",
        "The values from start to stop, both included.",
    ],
    [
        "range",
        "range([start,] stop [, step])",
        "The values from start, or 0, up to stop, which is left out.",
    ],
    [
        "read_csv",
        "read_csv('path' [, option => value]…)",
        "The rows of CSV files. The options are header, delim, skip, encoding, decimal_separator, dateformat, timestampformat, nullstr, trim and all_varchar.",
    ],
    [
        "read_geojson",
        "read_geojson('path')",
        "The features of GeoJSON files.",
    ],
    [
        "read_json",
        "read_json('path')",
        "The objects of JSON files.",
    ],
    [
        "read_parquet",
        "read_parquet('path')",
        "The rows of Parquet or GeoParquet files.",
    ],
    [
        "recent",
        "recent('table', interval)",
        "The rows whose event time is within the interval before the table's clock.",
    ],
    ["unnest", "unnest(list)", "A row for each item of a list."],
];

pub(super) struct Function<'a> {
    pub kind: &'static str,
    /// Its syntax and its description.
    pub about: Option<[&'a str; 2]>,
}

/// Every function, by name.
pub(super) fn functions(state: &SessionState) -> BTreeMap<&str, Function<'_>> {
    fn function<'a>(kind: &'static str, about: Option<&'a Documentation>) -> Function<'a> {
        let about = about.map(|about| [&*about.syntax_example, &*about.description]);
        Function { kind, about }
    }
    let tables = TABLE_FUNCTIONS.map(|[name, syntax, description]| {
        let about = Some([syntax, description]);
        (
            name,
            Function {
                kind: "table",
                about,
            },
        )
    });
    let mut all = BTreeMap::from(tables);
    let scalars = state.scalar_functions().iter();
    all.extend(scalars.map(|(name, f)| (&**name, function("scalar", f.documentation()))));
    let windows = state.window_functions().iter();
    all.extend(windows.map(|(name, f)| (&**name, function("window", f.documentation()))));
    let aggregates = state.aggregate_functions().iter();
    all.extend(aggregates.map(|(name, f)| (&**name, function("aggregate", f.documentation()))));
    all.remove(terrane_sql::AS_OF_MARKER);
    all
}

/// The names that a session's next statement may use.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Vocabulary {
    /// Each table, view and continuous query, with its columns.
    pub relations: BTreeMap<String, Vec<String>>,
    /// In lower case.
    pub functions: BTreeSet<String>,
}

impl Session {
    /// The names that its next statement may use. Asking is no statement, so the query log does not show it.
    pub fn vocabulary(&self) -> Vocabulary {
        let snapshot = self.snapshot();
        let relation = |name: &str| {
            let schema = match snapshot.view(name) {
                Some(view) => view.schema.clone(),
                None => snapshot.table(name)?.definition().schema().clone(),
            };
            let columns = schema.fields().iter().map(|field| field.name().clone());
            Some((name.to_owned(), columns.collect()))
        };
        Vocabulary {
            relations: snapshot.names().filter_map(relation).collect(),
            functions: functions(&self.state)
                .into_keys()
                .map(str::to_owned)
                .collect(),
        }
    }
}
