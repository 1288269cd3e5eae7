//! The functions that planning makes, in a form that another process can make them again from.

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};

use super::casts::{Convert, Retag};
use super::{Binding, Function, SCALARS};

/// What a name does not tell of a spatial function in an analyzed plan. Only the same version can read it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PortableFunction(Made);

#[derive(Debug, Serialize, Deserialize)]
enum Made {
    Bound(Binding),
    Convert(Convert),
    Retag(Retag),
}

impl PortableFunction {
    /// `None` for a function that is not spatial, or that its name is enough for.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let inner = function.inner();
        let bound = Function::of(function).and_then(|own| own.binding.map(Made::Bound));
        let made = bound
            .or_else(|| inner.downcast_ref().cloned().map(Made::Convert))
            .or_else(|| inner.downcast_ref().cloned().map(Made::Retag));
        made.map(Self)
    }

    /// The function again, given its name.
    pub fn into_function(self, name: &str) -> Option<Arc<ScalarUDF>> {
        Some(Arc::new(match self.0 {
            Made::Bound(binding) => {
                let function = SCALARS.iter().find(|function| function.name() == name)?;
                Function::of(function)?.with_binding(binding).into()
            }
            Made::Convert(convert) => convert.into(),
            Made::Retag(retag) => retag.into(),
        }))
    }
}
