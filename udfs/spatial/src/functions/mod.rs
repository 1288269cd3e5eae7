//! The `ST_` functions. Each is an entry in a table: its name, its documentation, and a kernel for each
//! of its forms. One adapter makes them all DataFusion's.

mod aggregates;
mod call;
pub(crate) mod casts;
mod cluster;
mod coalesce;
mod codec;
mod derive;
mod edit;
mod inspect;
mod make;
mod measure;
mod portable;
mod reference;
mod relate;
mod scalar;
mod signature;

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::aggregates::{Aggregate, aggregates};
use self::call::Call;
pub(crate) use self::cluster::ClusterDbscan;
pub use self::portable::PortableFunction;
pub use self::reference::reference;
pub(crate) use self::scalar::{Binding, Function, integer_of};
pub(crate) use self::signature::Parameter;
use self::signature::Signature;
use crate::Result;
use crate::relation::{Metric, Relation};

type Kernel = Box<dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync>;

/// What planning needs to know of a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Role {
    Other,
    /// It parses its first argument, whose SRID is this one unless the argument is a constant.
    Read(i32),
    Srid,
    Relation(Relation),
    Distance(Metric),
    Nearest(Metric),
}

pub(crate) struct Form {
    signature: Signature,
    role: Role,
    kernel: Kernel,
}

pub(crate) struct Definition {
    name: &'static str,
    other_names: &'static [&'static str],
    description: &'static str,
    /// Where its answer is not PostGIS's.
    difference: Option<&'static str>,
    /// Whether it fails on some kinds of geometry.
    is_picky: bool,
    /// The first that fits is called.
    forms: Vec<Form>,
}

fn function(name: &'static str, description: &'static str) -> Definition {
    Definition {
        name,
        other_names: &[],
        description,
        difference: None,
        is_picky: false,
        forms: Vec::new(),
    }
}

impl Definition {
    fn form(
        self,
        signature: &'static str,
        kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        self.form_in(Role::Other, signature, kernel)
    }

    fn form_in(
        mut self,
        role: Role,
        signature: &'static str,
        kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        self.forms.push(Form {
            signature: Signature::parse(signature),
            role,
            kernel: Box::new(kernel),
        });
        self
    }

    fn also(self, other_names: &'static [&'static str]) -> Self {
        Self {
            other_names,
            ..self
        }
    }

    fn picky(self) -> Self {
        Self {
            is_picky: true,
            ..self
        }
    }

    fn unlike_postgis(self, difference: &'static str) -> Self {
        Self {
            difference: Some(difference),
            ..self
        }
    }
}

static SECTIONS: LazyLock<[(&str, Vec<Definition>); 7]> = LazyLock::new(|| {
    [
        ("Making geometries", make::functions()),
        ("Reading and writing", codec::functions()),
        ("Inspecting", inspect::functions()),
        ("Relations", relate::functions()),
        ("Measures", measure::functions()),
        ("Derived geometries", derive::functions()),
        ("Editing", edit::functions()),
    ]
});

static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let definitions = SECTIONS.iter().flat_map(|(_, definitions)| definitions);
    definitions
        .map(|definition| Arc::new(Function::new(definition).into()))
        .collect()
});

pub(crate) fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    SCALARS.iter().cloned().chain(
        [
            casts::Untag.into(),
            coalesce::Coalesce(datafusion::functions::core::coalesce()).into(),
        ]
        .map(Arc::new),
    )
}

/// One of ours, by its name in lower case.
pub(crate) fn scalar(name: &str) -> &'static Arc<ScalarUDF> {
    SCALARS
        .iter()
        .find(|function| function.name() == name)
        .expect("it is in the table")
}

/// Whether this is a spatial function that fails on some kinds of geometry, or on some text, so that a
/// filter is likely to test the value first.
pub fn refuses_some_values(function: &ScalarUDF) -> bool {
    let is_reader = |binding: Binding| matches!(binding.role, Role::Read(_));
    Function::of(function)
        .is_some_and(|found| found.definition.is_picky || found.binding.is_some_and(is_reader))
}
