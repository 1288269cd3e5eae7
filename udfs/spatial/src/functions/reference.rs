//! The functions' own documentation, for DataFusion and as the reference page.

use std::fmt::Write;

use datafusion::logical_expr::{DocSection, Documentation};
use itertools::Itertools;

use super::{Definition, SECTIONS, aggregates, cluster};

const INTRODUCTION: &str = "\
# Spatial functions

This page is generated from the functions' own documentation. [Spatial SQL](spatial.md) tells how to use them.

Names and answers are PostGIS's, except where an entry says otherwise. A NULL argument gives NULL, and aggregates skip
NULLs. Measures ignore Z. `spatial` means a geometry or a geography, an `srid` is a constant integer, and an argument in
brackets may be left out.

These differences hold throughout:

- A collection's empty members are kept, and change no answer. PostGIS drops them in some functions and counts them in others.
- A collection's overlapping polygons are merged before it is related or overlaid, which rounds the points where they cross.
- Where two vertices are equally good, or a number is halfway between two, the choice may be the other one.
- Degenerate input may give another result: a repeated vertex, a part with no length, a point exactly on a line that is
  cut elsewhere, or the buffer of a line that turns back on itself.
";

impl Definition {
    /// For a function that is not scalar, and so has no kernel here.
    pub(super) fn described_as(self, signature: &'static str) -> Self {
        self.form(signature, |_| unreachable!("it is only described"))
    }

    fn syntax(&self) -> impl Iterator<Item = String> {
        self.forms
            .iter()
            .map(|form| format!("{}{}", self.name, form.signature.text))
    }

    fn prose(&self) -> String {
        let other_names = self
            .other_names
            .iter()
            .map(|name| format!("`{name}`"))
            .join(" and ");
        let other_names = (!other_names.is_empty()).then(|| format!("Also called {other_names}."));
        let difference = self
            .difference
            .map(|difference| format!("*Unlike PostGIS:* {difference}"));
        [Some(self.description.to_owned()), other_names, difference]
            .into_iter()
            .flatten()
            .join(" ")
    }

    pub(super) fn documentation(&self) -> Documentation {
        let section = DocSection {
            include: true,
            label: "Spatial Functions",
            description: None,
        };
        Documentation::builder(section, self.prose(), self.syntax().join("\n")).build()
    }
}

/// The reference page of all the functions, in Markdown.
pub fn reference() -> String {
    let mut over_rows = aggregates::definitions();
    over_rows.push(cluster::definition());
    let sections = SECTIONS
        .iter()
        .map(|(title, definitions)| (*title, definitions));
    let mut page = INTRODUCTION.to_owned();
    for (title, definitions) in sections.chain([("Aggregates and windows", &over_rows)]) {
        write!(
            page,
            "\n## {title}\n\n| function | what it gives |\n|---|---|\n"
        )
        .expect("a String takes every write");
        for definition in definitions {
            let syntax = definition
                .syntax()
                .map(|form| format!("`{form}`"))
                .join("<br>");
            writeln!(page, "| {syntax} | {} |", definition.prose())
                .expect("a String takes every write");
        }
    }
    page
}
