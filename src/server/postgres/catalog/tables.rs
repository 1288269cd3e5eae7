//! The catalog's tables.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion_pg_catalog::pg_catalog::{PG_CATALOG_TABLES, PgCatalogStaticTables};
use itertools::Itertools;
use serde_json::{Value, json};
use terrane_spatial::SpatialType;

use super::SCHEMA_NAME;
use super::objects::{NAMESPACES, OWNER, OWNER_NAME, Objects, PUBLIC, Relation};
use crate::server::postgres::types::{Base, CHAR_KEY, PgType};
use crate::system::{self, CATALOG, Listing, SCHEMA};

const POSTGIS_TABLES: [&str; 3] = ["spatial_ref_sys", "geometry_columns", "geography_columns"];
/// These tell of things that terrane does not have.
const EMPTY: [&str; 16] = [
    "pg_auth_members",
    "pg_enum",
    "pg_foreign_table",
    "pg_inherits",
    "pg_matviews",
    "pg_options_to_table",
    "pg_partitioned_table",
    "pg_policy",
    "pg_publication",
    "pg_publication_namespace",
    "pg_publication_rel",
    "pg_sequence",
    "pg_statistic_ext",
    "pg_subscription",
    "pg_trigger",
    "pg_user_mapping",
];
/// The columns of the one-byte type that drivers read as such.
const CHARS: [&str; 6] = [
    "typtype",
    "typcategory",
    "typdelim",
    "relkind",
    "contype",
    "relpersistence",
];
/// Columns that clients read and the library leaves out.
const LACKING: [(&str, &str); 3] = [
    ("pg_class", "relacl"),
    ("pg_class", "reloptions"),
    ("pg_database", "datlocale"),
];
const HEAP: i32 = 2;
const HASH: i32 = 405;
const UTF8: i32 = 6;

pub(super) fn is_listed(name: &str) -> bool {
    PG_CATALOG_TABLES.contains(&name)
        || POSTGIS_TABLES.contains(&name)
        || ["pg_indexes", "pg_roles", "pg_tables", "pg_views"].contains(&name)
}

pub(super) fn is_always_empty(name: &str) -> bool {
    EMPTY.contains(&name)
}

/// What a new PostgreSQL database has.
pub(super) struct Stock {
    provider: Arc<dyn SchemaProvider>,
    /// With PostGIS's.
    pg_type: RecordBatch,
    /// The OID and name of each.
    pub types: Vec<(i32, String)>,
}

impl Stock {
    pub fn new(provider: Arc<dyn SchemaProvider>, tables: &PgCatalogStaticTables) -> Result<Self> {
        let spatial = [(Base::Geometry, "geometry"), (Base::Geography, "geography")].into_iter().flat_map(|(base, name)| {
            let [single, array] = [false, true].map(|is_array| PgType { base, is_array }.oid());
            let row = |oid, name: String, category, item, array| {
                json!({"oid": oid, "typname": name, "typnamespace": PUBLIC, "typowner": OWNER, "typlen": -1, "typtype": "b", "typcategory": category,
                    "typisdefined": true, "typdelim": ":", "typelem": item, "typarray": array, "typtypmod": -1})
            };
            [row(single, name.to_owned(), "U", 0, array), row(array, format!("_{name}"), "A", single, 0)]
        });
        let spatial = batch_of(adapted(&tables.pg_type.schema(), false), spatial)?;
        let retyped =
            |batch: &RecordBatch| RecordBatch::try_new(spatial.schema(), batch.columns().to_vec());
        let stock: Vec<_> = tables.pg_type.data().iter().map(retyped).try_collect()?;
        let pg_type = concat_batches(spatial.schema_ref(), stock.iter().chain([&spatial]))?;
        let names = pg_type["typname"]
            .as_string::<i32>()
            .iter()
            .map(|name| name.unwrap_or_default().to_owned());
        let types = pg_type["oid"]
            .as_primitive::<Int32Type>()
            .values()
            .iter()
            .copied()
            .zip(names)
            .collect();
        Ok(Self {
            provider,
            pg_type,
            types,
        })
    }
}

/// The library's tables have arrays as text. With `has_lists`, those that clients take apart are lists.
fn adapted(schema: &Schema, has_lists: bool) -> SchemaRef {
    let field = |field: &Arc<Field>| {
        let (name, mut field) = (
            field.name().as_str(),
            Field::clone(field).with_nullable(true),
        );
        if CHARS.contains(&name) {
            field
                .metadata_mut()
                .insert(CHAR_KEY.to_owned(), String::new());
        }
        match name {
            "conkey" | "confkey" | "indkey" if has_lists => {
                field.with_data_type(DataType::new_list(DataType::Int16, true))
            }
            _ if has_lists && (name.ends_with("acl") || name.ends_with("options")) => {
                field.with_data_type(DataType::new_list(DataType::Utf8, true))
            }
            _ => field,
        }
    };
    Arc::new(Schema::new(schema.fields().iter().map(field).collect_vec()))
}

/// A number or a truth that a row leaves out is 0 or false, as it mostly is in PostgreSQL.
fn batch_of(schema: SchemaRef, rows: impl IntoIterator<Item = Value>) -> Result<RecordBatch> {
    let mut rows = rows.into_iter().collect_vec();
    for field in schema.fields() {
        let usual = match field.data_type() {
            DataType::Boolean => json!(false),
            number if number.is_numeric() => json!(0),
            _ => continue,
        };
        for row in rows.iter_mut().filter_map(Value::as_object_mut) {
            row.entry(field.name()).or_insert_with(|| usual.clone());
        }
    }
    let mut decoder = ReaderBuilder::new(schema.clone())
        .with_batch_size(rows.len().max(1))
        .build_decoder()?;
    decoder.serialize(&rows)?;
    Ok(decoder
        .flush()?
        .unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

fn class_rows(relation: &Relation) -> impl Iterator<Item = Value> {
    let row = |oid, name: &str, kind, method| json!({"oid": oid, "relname": name, "relnamespace": PUBLIC, "relowner": OWNER, "relam": method, "relkind": kind, "relpersistence": "p", "relreplident": "d", "relispopulated": true});
    let mut own = relation.table.as_ref().map_or_else(
        || row(relation.oid, &relation.name, "v", 0),
        |_| row(relation.oid, &relation.name, "r", HEAP),
    );
    own["relhasindex"] = relation.index().is_some().into();
    own["relnatts"] = relation.schema.fields().len().into();
    own["relchecks"] = relation
        .definition()
        .map_or(0, |definition| definition.checks.len())
        .into();
    own["reltuples"] = relation
        .table
        .as_ref()
        .map_or(-1.0, |table| table.undeleted_rows() as f64)
        .into();
    [own].into_iter().chain(
        relation
            .index()
            .map(|(oid, name, _)| row(oid, &name, "i", HASH)),
    )
}

/// One of the catalog's schemas.
#[derive(Debug)]
pub(super) struct Tables {
    pub schema: &'static str,
    pub objects: Arc<Objects>,
}

impl Tables {
    /// For a table of PostgreSQL's that has our rows in place of its own.
    fn rows_of(&self, name: &str) -> Option<Vec<Value>> {
        let objects = &*self.objects;
        let relations = objects.relations.iter();
        let columns = relations
            .clone()
            .flat_map(|relation| relation.columns().map(move |column| (relation, column)));
        Some(match name {
            "pg_class" => relations.flat_map(class_rows).collect(),
            "pg_attribute" => {
                let row = |(relation, (number, field, column)): (
                    &Relation,
                    (i32, &Field, Option<&terrane_store::Column>),
                )| {
                    let (oid, modifier) = objects.type_of(field, column);
                    json!({"attrelid": relation.oid, "attname": field.name(), "attnum": number, "atttypid": oid, "atttypmod": modifier, "attlen": PgType::of(field).size(),
                        "attnotnull": !field.is_nullable(), "atthasdef": column.is_some_and(|column| column.default.is_some()), "attislocal": true,
                        "attstorage": "p", "attidentity": "", "attgenerated": "", "attcompression": "", "attstattarget": -1})
                };
                columns.map(row).collect()
            }
            "pg_attrdef" => {
                let rows = columns.filter_map(|(relation, (number, _, column))| Some(json!({"adrelid": relation.oid, "adnum": number, "adbin": column?.default.as_ref()?})));
                rows.collect()
            }
            "pg_index" => {
                let row = |relation: &Relation| {
                    let key = relation.key();
                    Some(
                        json!({"indexrelid": relation.index()?.0, "indrelid": relation.oid, "indnatts": key.len(), "indnkeyatts": key.len(), "indkey": key,
                        "indisunique": true, "indisprimary": true, "indimmediate": true, "indisvalid": true, "indisready": true, "indislive": true}),
                    )
                };
                relations.filter_map(row).collect()
            }
            "pg_constraint" => {
                let rows = relations.flat_map(|relation| {
                    relation.constraints().into_iter().map(|constraint| {
                        let (kind, index, key) = if constraint.is_key { ("p", constraint.oid, relation.key()) } else { ("c", 0, Vec::new()) };
                        json!({"oid": constraint.oid, "conname": constraint.name, "connamespace": PUBLIC, "contype": kind, "conrelid": relation.oid, "conindid": index,
                            "conkey": key, "convalidated": true, "conislocal": true})
                    })
                });
                rows.collect()
            }
            "pg_namespace" => NAMESPACES
                .map(|(oid, name)| json!({"oid": oid, "nspname": name, "nspowner": OWNER}))
                .into(),
            "pg_database" => {
                let row = json!({"oid": 1, "datname": CATALOG, "datdba": OWNER, "encoding": UTF8, "datlocprovider": "c", "datallowconn": true, "datconnlimit": -1, "datcollate": "C", "datctype": "C"});
                vec![row]
            }
            "pg_extension" => Vec::new(),
            "pg_roles" => vec![
                json!({"oid": OWNER, "rolname": OWNER_NAME, "rolinherit": true, "rolcanlogin": true, "rolconnlimit": -1}),
            ],
            "pg_tables" => {
                let row = |relation: &Relation| json!({"schemaname": SCHEMA, "tablename": relation.name, "tableowner": OWNER_NAME, "hasindexes": relation.index().is_some()});
                relations
                    .filter(|relation| relation.table.is_some())
                    .map(row)
                    .collect()
            }
            "pg_views" => {
                let row = |relation: &Relation| {
                    Some(
                        json!({"schemaname": SCHEMA, "viewname": relation.name, "viewowner": OWNER_NAME, "definition": relation.query.as_ref()?}),
                    )
                };
                relations.filter_map(row).collect()
            }
            _ => return None,
        })
    }

    async fn described(&self, name: &str) -> Result<Option<RecordBatch>> {
        let (Some(rows), Some(table)) = (
            self.rows_of(name),
            self.objects.stock.provider.table(name).await?,
        ) else {
            return Ok(None);
        };
        let lacking = LACKING
            .iter()
            .filter(|(table, _)| *table == name)
            .map(|(_, column)| Arc::new(Field::new(*column, DataType::Utf8, true)));
        let fields = table
            .schema()
            .fields()
            .iter()
            .cloned()
            .chain(lacking)
            .collect_vec();
        batch_of(adapted(&Schema::new(fields), true), rows).map(Some)
    }

    fn indexes(&self) -> RecordBatch {
        let indexes = self
            .objects
            .relations
            .iter()
            .filter_map(|relation| Some((&relation.name, relation.index()?)))
            .collect_vec();
        Listing::of(&indexes)
            .text("schemaname", |_| SCHEMA)
            .text("tablename", |(table, _)| table)
            .text("indexname", |(_, (_, name, _))| name)
            .text("indexdef", |(_, (.., definition))| definition)
            .finish()
    }

    fn spatial_columns(&self, is_geography: bool) -> RecordBatch {
        let columns = self.objects.relations.iter().flat_map(|relation| {
            relation
                .columns()
                .filter_map(move |(_, field, _)| Some((relation, field, SpatialType::of(field)?)))
        });
        let columns = columns
            .filter(|(.., spatial)| spatial.is_geography == is_geography)
            .collect_vec();
        Listing::of(&columns)
            .text("f_table_catalog", |_| CATALOG)
            .text("f_table_schema", |_| SCHEMA)
            .text("f_table_name", |(relation, ..)| &relation.name)
            .text(
                if is_geography {
                    "f_geography_column"
                } else {
                    "f_geometry_column"
                },
                |(_, field, _)| field.name(),
            )
            .integer("coord_dimension", |(.., spatial)| {
                spatial.kind_and_dimensions().1 as i64
            })
            .integer("srid", |(.., spatial)| i64::from(spatial.srid))
            .text("type", |(.., spatial)| {
                spatial.kind_and_dimensions().0.to_uppercase()
            })
            .finish()
    }
}

fn coordinate_systems() -> RecordBatch {
    let systems = terrane_spatial::crs::known_systems().collect_vec();
    Listing::of(&systems)
        .integer("srid", |&(srid, ..)| i64::from(srid))
        .text("auth_name", |_| "EPSG")
        .integer("auth_srid", |&(srid, ..)| i64::from(srid))
        .text("proj4text", |(_, definition)| definition)
        .finish()
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn table_exist(&self, name: &str) -> bool {
        is_listed(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let rows = match (self.schema, name) {
            (SCHEMA | SCHEMA_NAME, "spatial_ref_sys") => Some(coordinate_systems()),
            (SCHEMA | SCHEMA_NAME, "geometry_columns" | "geography_columns") => {
                Some(self.spatial_columns(name == "geography_columns"))
            }
            (SCHEMA | SCHEMA_NAME, "pg_indexes") => Some(self.indexes()),
            (SCHEMA | SCHEMA_NAME, "pg_type") => Some(self.objects.stock.pg_type.clone()),
            (SCHEMA | SCHEMA_NAME, _) => match self.described(name).await? {
                None => return self.objects.stock.provider.table(name).await,
                rows => rows,
            },
            _ => system::information_schema::table(name, &self.objects.snapshot),
        };
        rows.map(|rows| Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?) as _))
            .transpose()
    }
}
