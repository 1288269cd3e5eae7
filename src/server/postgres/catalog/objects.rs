//! A snapshot's tables and views, with the OIDs that the catalog gives them.

use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use itertools::Itertools;
use terrane_spatial::SpatialType;
use terrane_store::{Column, Definition, Snapshot, Table};

use super::tables::Stock;
use crate::server::postgres::settings::Settings;
use crate::server::postgres::types::PgType;

pub(super) const OWNER: i32 = 10;
pub(super) const OWNER_NAME: &str = "terrane";
pub(super) const PUBLIC: i32 = 2200;
pub(super) const NAMESPACES: [(i32, &str); 3] = [
    (11, "pg_catalog"),
    (PUBLIC, "public"),
    (13_000, "information_schema"),
];
const FIRST_OID: usize = 1 << 16;
/// A relation's key and checks have the OIDs that follow its own.
const OIDS_PER_RELATION: usize = 1 << 10;

pub(super) struct Relation {
    pub oid: i32,
    pub name: String,
    pub schema: SchemaRef,
    /// One of these is set.
    pub table: Option<Arc<Table>>,
    pub query: Option<String>,
}

pub(super) struct Constraint {
    pub oid: i32,
    pub name: String,
    pub definition: String,
    pub is_key: bool,
}

/// A name as SQL needs it.
pub(super) fn quoted_if_need_be(name: &str) -> String {
    let is_plain = name
        .chars()
        .all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'))
        && !name.starts_with(|letter: char| letter.is_ascii_digit());
    if is_plain {
        name.to_owned()
    } else {
        terrane_sql::quoted_name(name)
    }
}

impl Relation {
    pub fn definition(&self) -> Option<&Definition> {
        Some(self.table.as_ref()?.definition())
    }

    /// Each column's number and field, and in a table the column.
    pub fn columns(&self) -> impl Iterator<Item = (i32, &Field, Option<&Column>)> {
        self.schema
            .fields()
            .iter()
            .enumerate()
            .map(|(place, field)| {
                (
                    place as i32 + 1,
                    &**field,
                    self.definition()
                        .map(|definition| &definition.columns[place]),
                )
            })
    }

    /// The numbers of the key's columns.
    pub fn key(&self) -> Vec<usize> {
        self.definition().map_or(Vec::new(), |definition| {
            definition
                .key
                .iter()
                .map(|&id| definition.position(id) + 1)
                .collect()
        })
    }

    fn key_list(&self) -> String {
        self.key()
            .into_iter()
            .map(|number| quoted_if_need_be(self.schema.field(number - 1).name()))
            .join(", ")
    }

    /// The OID, the name and the definition of the index that stands for its key.
    pub fn index(&self) -> Option<(i32, String, String)> {
        let (name, table) = (format!("{}_pkey", self.name), quoted_if_need_be(&self.name));
        let definition = format!(
            "CREATE UNIQUE INDEX {} ON {table} USING hash ({})",
            quoted_if_need_be(&name),
            self.key_list()
        );
        (!self.key().is_empty()).then_some((self.oid + 1, name, definition))
    }

    pub fn constraints(&self) -> Vec<Constraint> {
        let key = self.index().map(|(oid, name, _)| Constraint {
            oid,
            name,
            definition: format!("PRIMARY KEY ({})", self.key_list()),
            is_key: true,
        });
        let checks = self
            .definition()
            .into_iter()
            .flat_map(|definition| &definition.checks)
            .zip(self.oid + 2..)
            .take(OIDS_PER_RELATION - 2);
        key.into_iter()
            .chain(checks.map(|(check, oid)| Constraint {
                oid,
                name: check.name.clone(),
                definition: format!("CHECK ({})", check.condition),
                is_key: false,
            }))
            .collect()
    }
}

pub(super) struct Objects {
    pub snapshot: Arc<Snapshot>,
    pub stock: Arc<Stock>,
    pub settings: Settings,
    pub relations: Vec<Relation>,
    spatial_types: Vec<SpatialType>,
}

impl std::fmt::Debug for Objects {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Objects")
    }
}

impl Objects {
    pub fn new(snapshot: Arc<Snapshot>, stock: Arc<Stock>, settings: Settings) -> Self {
        let tables = snapshot.tables().map(|table| {
            (
                table.definition().name.clone(),
                table.definition().schema().clone(),
                Some(table.clone()),
                None,
            )
        });
        let views = snapshot.views().map(|(name, view)| {
            (
                name.to_owned(),
                view.schema.clone(),
                None,
                Some(view.sql.clone()),
            )
        });
        // By name, so that a client's next query finds the same one after others have been made or dropped.
        let mut taken = std::collections::HashSet::new();
        let relation = |(name, schema, table, query): (String, _, _, _)| {
            let hash = name.bytes().fold(0_usize, |hash, byte| {
                hash.wrapping_mul(0x0100_0193) ^ usize::from(byte)
            });
            let slot = (0..)
                .map(|step| (hash % 1_000_003) + step)
                .find(|&slot| taken.insert(slot))
                .expect("there is no end to them");
            Relation {
                oid: (FIRST_OID + slot * OIDS_PER_RELATION) as i32,
                name,
                schema,
                table,
                query,
            }
        };
        let relations = tables.chain(views).map(relation).collect_vec();
        let spatial_types = relations
            .iter()
            .flat_map(|relation| relation.schema.fields())
            .filter_map(|field| SpatialType::of(field))
            .unique()
            .collect();
        Self {
            snapshot,
            stock,
            settings,
            relations,
            spatial_types,
        }
    }

    /// The relation that has the OID, or whose key or check has.
    pub fn owner_of(&self, oid: i32) -> Option<&Relation> {
        self.relations
            .iter()
            .find(|relation| (relation.oid..relation.oid + OIDS_PER_RELATION as i32).contains(&oid))
    }

    /// A column's type and its modifier, which for a spatial type is its place in a list.
    pub fn type_of(&self, field: &Field, column: Option<&Column>) -> (u32, i32) {
        let spatial = SpatialType::of(field)
            .and_then(|own| self.spatial_types.iter().position(|&known| known == own));
        match (spatial, column.and_then(|column| column.max_length)) {
            (Some(place), _) => (PgType::of(field).oid(), place as i32),
            (_, Some(length)) => (
                pgwire::api::Type::VARCHAR.oid(),
                (length as i32).saturating_add(4),
            ),
            _ => (PgType::of(field).oid(), PgType::modifier(field)),
        }
    }

    /// As PostgreSQL's `format_type`.
    pub fn type_name(&self, oid: i32, modifier: i32) -> Option<String> {
        let name = self
            .stock
            .types
            .iter()
            .find(|(known, _)| *known == oid)?
            .1
            .as_str();
        let (name, brackets) = name
            .strip_prefix('_')
            .map_or((name, ""), |item| (item, "[]"));
        let spatial = PgType::with_oid(oid as u32)
            .filter(|own| own.base.is_spatial())
            .and(usize::try_from(modifier).ok());
        let name = SQL_NAMES
            .iter()
            .find(|(own, _)| *own == name)
            .map_or(name, |(_, standard)| standard);
        Some(
            match (
                spatial.and_then(|place| self.spatial_types.get(place)),
                name,
                modifier.saturating_sub(4),
            ) {
                (Some(spatial), ..) => format!("{spatial}{brackets}"),
                (_, "numeric", both @ 0..) => {
                    format!("numeric({},{}){brackets}", both >> 16, both & 0xffff)
                }
                (_, "character varying", length @ 0..) => format!("{name}({length}){brackets}"),
                _ => format!("{name}{brackets}"),
            },
        )
    }

    pub fn type_named(&self, name: &str) -> Option<i32> {
        let name = name.to_lowercase();
        let name = name.rsplit('.').next()?.trim_matches('"');
        let name = SQL_NAMES
            .iter()
            .find(|(_, standard)| *standard == name)
            .map_or(name, |(own, _)| own);
        Some(self.stock.types.iter().find(|(_, known)| known == name)?.0)
    }
}

/// The types that SQL knows by other names than the catalog.
const SQL_NAMES: [(&str, &str); 11] = [
    ("bool", "boolean"),
    ("int2", "smallint"),
    ("int4", "integer"),
    ("int8", "bigint"),
    ("float4", "real"),
    ("float8", "double precision"),
    ("bpchar", "character"),
    ("varchar", "character varying"),
    ("time", "time without time zone"),
    ("timestamp", "timestamp without time zone"),
    ("timestamptz", "timestamp with time zone"),
];
