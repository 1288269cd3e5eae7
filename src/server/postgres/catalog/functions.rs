//! The functions with which clients read the catalog.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::objects::{NAMESPACES, OWNER_NAME, Objects, Relation, quoted_if_need_be};
use crate::server::postgres::settings::SERVER_VERSION;
use crate::{Error, ErrorKind};

/// One row's arguments, as text.
struct Call<'a> {
    objects: &'a Objects,
    arguments: Vec<Option<String>>,
}

impl Call<'_> {
    fn text(&self, place: usize) -> Option<&str> {
        self.arguments.get(place)?.as_deref()
    }

    fn number(&self, place: usize) -> Option<i32> {
        self.text(place)?.parse().ok()
    }

    /// The one that the first argument names or numbers.
    fn relation(&self) -> Option<&Relation> {
        let text = self.text(0)?;
        let name = text
            .strip_prefix("public.")
            .or(text.strip_prefix("\"public\"."))
            .unwrap_or(text)
            .trim_matches('"')
            .to_lowercase();
        let named = || {
            self.objects
                .relations
                .iter()
                .find(|relation| relation.name.to_lowercase() == name)
        };
        self.number(0)
            .map_or_else(named, |oid| self.objects.owner_of(oid))
    }

    fn bytes(&self) -> Option<String> {
        let table = self.relation()?.table.as_ref()?;
        let columns = table.definition().column_ids();
        Some(
            table
                .segments()
                .iter()
                .cartesian_product(columns)
                .map(|(segment, id)| segment.column_bytes(id))
                .sum::<u64>()
                .to_string(),
        )
    }
}

/// It gives text, which is cast to the function's type.
type Body = fn(&Call) -> Option<String>;

fn yes(_: &Call) -> Option<String> {
    Some("true".to_owned())
}

fn nothing(_: &Call) -> Option<String> {
    None
}

/// The OIDs by which clients ask for comments.
fn stock_table(name: &str) -> Option<i32> {
    let known = [
        ("pg_type", 1247),
        ("pg_proc", 1255),
        ("pg_class", 1259),
        ("pg_constraint", 2606),
        ("pg_namespace", 2615),
    ];
    Some(
        known
            .into_iter()
            .find(|(known, _)| *known == name.trim_start_matches("pg_catalog."))?
            .1,
    )
}

fn pretty_size(call: &Call) -> Option<String> {
    let bytes = call.text(0)?.parse::<u64>().ok()?;
    let (shift, unit) = [(0, "bytes"), (10, "kB"), (20, "MB"), (30, "GB")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift < 10 << 10)
        .unwrap_or((40, "TB"));
    Some(format!(
        "{} {unit}",
        (bytes as f64 / (1_u64 << shift) as f64).round()
    ))
}

/// Those named `terrane_…` stand for casts, and fail where PostgreSQL's cast would.
const FUNCTIONS: [(&[&str], DataType, Body); 20] = [
    (&["version"], Utf8, |_| {
        Some(format!("PostgreSQL {SERVER_VERSION}"))
    }),
    (&["current_setting"], Utf8, |call| {
        Some(call.objects.settings.get(call.text(0)?)?.to_owned())
    }),
    (&["session_user", "pg_get_userbyid"], Utf8, |_| {
        Some(OWNER_NAME.to_owned())
    }),
    (
        &[
            "pg_table_is_visible",
            "pg_type_is_visible",
            "pg_function_is_visible",
            "pg_collation_is_visible",
            "pg_has_role",
        ],
        Boolean,
        yes,
    ),
    (&["pg_is_in_recovery"], Boolean, |_| {
        Some("false".to_owned())
    }),
    (
        &[
            "obj_description",
            "col_description",
            "shobj_description",
            "pg_get_serial_sequence",
            "pg_tablespace_location",
        ],
        Utf8,
        nothing,
    ),
    (&["pg_get_expr"], Utf8, |call| {
        call.text(0).map(str::to_owned)
    }),
    (&["format_type"], Utf8, |call| {
        call.objects
            .type_name(call.number(0)?, call.number(1).unwrap_or(-1))
    }),
    (&["pg_get_viewdef"], Utf8, |call| {
        call.relation()?.query.clone()
    }),
    (&["pg_get_indexdef"], Utf8, |call| {
        let relation = call.relation()?;
        match usize::try_from(call.number(1).unwrap_or(0))
            .ok()?
            .checked_sub(1)
        {
            Some(place) => Some(quoted_if_need_be(
                relation.schema.field(relation.key().get(place)? - 1).name(),
            )),
            None => Some(relation.index()?.2),
        }
    }),
    (&["pg_get_constraintdef"], Utf8, |call| {
        Some(
            call.relation()?
                .constraints()
                .into_iter()
                .find(|constraint| Some(constraint.oid) == call.number(0))?
                .definition,
        )
    }),
    (
        &[
            "pg_table_size",
            "pg_relation_size",
            "pg_total_relation_size",
        ],
        Int64,
        |call| call.bytes().or(Some("0".to_owned())),
    ),
    (&["pg_size_pretty"], Utf8, pretty_size),
    (&["to_regclass", "terrane_regclass"], Int32, |call| {
        call.number(0)
            .or_else(|| Some(call.relation()?.oid))
            .or_else(|| stock_table(call.text(0)?))
            .map(|oid| oid.to_string())
    }),
    (&["to_regtype", "terrane_regtype"], Int32, |call| {
        call.number(0)
            .or_else(|| call.objects.type_named(call.text(0)?))
            .map(|oid| oid.to_string())
    }),
    (
        &["to_regnamespace", "terrane_regnamespace"],
        Int32,
        |call| {
            call.number(0)
                .or_else(|| {
                    Some(
                        NAMESPACES
                            .iter()
                            .find(|(_, name)| Some(*name) == call.text(0))?
                            .0,
                    )
                })
                .map(|oid| oid.to_string())
        },
    ),
    (&["name_of_regclass"], Utf8, |call| {
        let name = |relation: &Relation| {
            relation
                .index()
                .filter(|(oid, ..)| Some(*oid) == call.number(0))
                .map_or(relation.name.clone(), |(_, name, _)| name)
        };
        call.relation()
            .map(|relation| quoted_if_need_be(&name(relation)))
            .or(call.text(0).map(str::to_owned))
    }),
    (&["name_of_regtype"], Utf8, |call| {
        call.objects
            .type_name(call.number(0)?, -1)
            .or(Some("-".to_owned()))
    }),
    (&["name_of_regnamespace"], Utf8, |call| {
        Some(
            NAMESPACES
                .iter()
                .find(|(oid, _)| Some(*oid) == call.number(0))?
                .1
                .to_owned(),
        )
    }),
    (
        &["pg_encoding_to_char", "getdatabaseencoding"],
        Utf8,
        |_| Some("UTF8".to_owned()),
    ),
];

/// Whether only the catalog has the function.
pub(super) fn is_listed(name: &str) -> bool {
    let of_library = [
        "current_schema",
        "current_schemas",
        "current_database",
        "current_catalog",
        "current_user",
    ];
    name.starts_with("pg_")
        || of_library.contains(&name)
        || FUNCTIONS.iter().any(|(names, ..)| names.contains(&name))
}

pub(super) fn all(objects: &Arc<Objects>) -> Vec<ScalarUDF> {
    let signature = Signature::one_of(
        vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
        Volatility::Stable,
    );
    let functions = FUNCTIONS.into_iter().flat_map(|(names, result, body)| {
        let signature = &signature;
        names.iter().map(move |name| {
            Function {
                name,
                signature: signature.clone(),
                result: result.clone(),
                body,
                objects: objects.clone(),
            }
            .into()
        })
    });
    functions.collect()
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    result: DataType,
    body: Body,
    objects: Arc<Objects>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns: Vec<_> = call
            .args
            .iter()
            .map(|argument| argument.to_array(call.number_rows))
            .try_collect()?;
        let value = |row| {
            let text = |column: &ArrayRef| {
                ScalarValue::try_from_array(column, row)
                    .map(|value| (!value.is_null()).then(|| value.to_string()))
            };
            let call = Call {
                objects: &self.objects,
                arguments: columns.iter().map(text).try_collect()?,
            };
            match ((self.body)(&call), call.text(0)) {
                (None, Some(name)) if self.name == "terrane_regclass" => {
                    Err(Error::no_table(name).into())
                }
                (None, Some(name)) if self.name.starts_with("terrane_") => Err(ErrorKind::Invalid
                    .because(format!("\"{name}\" does not exist"))
                    .into()),
                (value, _) => ScalarValue::Utf8(value).cast_to(&self.result),
            }
        };
        let values: Vec<_> = (0..call.number_rows).map(value).try_collect()?;
        Ok(if values.is_empty() {
            new_empty_array(&self.result)
        } else {
            ScalarValue::iter_to_array(values)?
        }
        .into())
    }
}
