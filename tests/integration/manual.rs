//! The manual's examples: each page's SQL runs in order, and each link leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::fixture::{copy_folder, outcome, terrane};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Small stand-ins for the public data that the guides have their readers fetch.
const FILES: &str = "
COPY (SELECT mmsi, basedatetime + INTERVAL '154 days 12 hours' AS seen_at, lon, lat FROM 'examples/data/ships.csv')
  TO 'ais_ny_harbor_week.parquet';
COPY (SELECT i AS id, 'zone ' || i AS zone, ST_Expand(ST_Point(-74.1 + i * 0.05, 40.7, 4326), 0.04) AS geometry FROM range(4) g(i))
  TO 'nyc_taxi_zones.parquet';";

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().unwrap() == "md");
    docs.chain([Path::new(ROOT).join("README.md")]).collect()
}

#[test]
fn every_pages_sql_runs() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(
        &Path::new(ROOT).join("examples"),
        &folder.path().join("examples"),
    );
    let run = |sql: &str| {
        outcome(
            terrane(":memory:")
                .current_dir(folder.path())
                .args(["-c", sql]),
        )
    };
    assert_eq!(run(FILES).0, 0);
    let mut examples = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text
            .split("```sql\n")
            .skip(1)
            .map(|block| block.split("```").next().unwrap());
        let (status, _, errors) = run(&blocks.inspect(|_| examples += 1).join("\n"));
        assert_eq!(status, 0, "{}: {errors}", page.display());
    }
    assert!(examples > 10);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_anchor = |text: String| {
                let headings = text.lines().filter(|line| line.starts_with('#'));
                let mut anchors = headings.map(|line| {
                    line.trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                });
                anchors.any(|heading| {
                    heading.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
                        == anchor
                })
            };
            let is_there = if anchor.is_empty() {
                target.exists()
            } else {
                fs::read_to_string(target).is_ok_and(has_anchor)
            };
            assert!(is_there, "{}: {link}", page.display());
        }
    }
}

fn rust_files(place: &Path) -> Vec<PathBuf> {
    match fs::read_dir(place) {
        Ok(entries) => entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) => Vec::from_iter(
            place
                .extension()
                .filter(|&ending| ending == "rs")
                .map(|_| place.into()),
        ),
    }
}

#[test]
fn each_part_of_the_engine_imports_only_from_those_below_it_in_the_tour() {
    let tour = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = tour.lines().filter(|line| line.starts_with("| `src/"));
    let mut above: Vec<String> = Vec::new();
    for row in rows {
        let places = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        let places = places
            .map(|place| place.trim_start_matches("src/"))
            .collect_vec();
        for file in places
            .iter()
            .flat_map(|place| rust_files(&Path::new(ROOT).join("src").join(place)))
        {
            let code = fs::read_to_string(&file).unwrap();
            let code = code
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
                .join(" ");
            for path in code.split("crate::").skip(1) {
                let end = if path.starts_with('{') { '}' } else { ':' };
                let mut names = path
                    .split([end, ';', '('])
                    .next()
                    .unwrap()
                    .split(['{', ',', ' ']);
                let upward = names.find(|name| above.iter().any(|module| module == name));
                assert_eq!(upward, None, "{}", file.display());
            }
        }
        above.extend(
            places
                .iter()
                .map(|place| place.trim_end_matches(".rs").replace('/', "")),
        );
    }
    assert!(above.len() > 15);
}
