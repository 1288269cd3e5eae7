//! The loops that every kernel shares. They settle NULLs and constants, and decode into reused buffers,
//! so that a kernel is only its geometry.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int32Array, ListArray,
    NullBufferBuilder, StringArray, StringViewArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use datafusion::logical_expr::ColumnarValue;

use super::{Binding, Parameter};
use crate::Result;
use crate::column::{as_wkb, bytes_column};
use crate::encoding::wkb;
use crate::geometry::{Dims, Geometry, Shape};
use crate::relation::{Item, Slot};

/// One call on one batch.
pub(super) struct Call {
    pub binding: Binding,
    arguments: Vec<Argument>,
    pub rows: usize,
    /// The rows in which no argument is NULL.
    pub nulls: Option<NullBuffer>,
}

struct Argument {
    values: Values,
    /// 0 for a constant, and otherwise 1.
    step: usize,
}

enum Values {
    Bytes(BinaryArray),
    Doubles(ScalarBuffer<f64>),
    Integers(ScalarBuffer<i64>),
    Booleans(BooleanBuffer),
    Texts(StringViewArray),
    Lists(ListArray),
}

impl Call {
    pub fn new(
        binding: Binding,
        parameters: &[Parameter],
        given: &[ColumnarValue],
        fields: &[FieldRef],
        rows: usize,
    ) -> datafusion::error::Result<Self> {
        let mut call = Self {
            binding,
            arguments: Vec::new(),
            rows,
            nulls: None,
        };
        for ((parameter, value), field) in parameters.iter().zip(given).zip(fields) {
            let (array, step) = match value {
                ColumnarValue::Scalar(constant) => (constant.to_array()?, 0),
                ColumnarValue::Array(array) => (array.clone(), 1),
            };
            let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            let nulls = nulls.map(|nulls| {
                if step == 0 {
                    NullBuffer::new_null(rows)
                } else {
                    nulls
                }
            });
            call.nulls = NullBuffer::union(call.nulls.as_ref(), nulls.as_ref());
            let values = match parameter {
                Parameter::Double => Values::Doubles(
                    cast(&array, &DataType::Float64)?
                        .as_primitive::<Float64Type>()
                        .values()
                        .clone(),
                ),
                Parameter::Integer | Parameter::Srid => Values::Integers(
                    cast(&array, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .values()
                        .clone(),
                ),
                Parameter::Boolean => Values::Booleans(
                    cast(&array, &DataType::Boolean)?
                        .as_boolean()
                        .values()
                        .clone(),
                ),
                Parameter::Text => {
                    Values::Texts(cast(&array, &DataType::Utf8View)?.as_string_view().clone())
                }
                Parameter::Geometries => Values::Lists(
                    cast(&array, &DataType::new_list(DataType::Binary, true))?
                        .as_list()
                        .clone(),
                ),
                _ if array.data_type().is_string() => Values::Bytes(
                    binding
                        .operands
                        .convert(&array, field, false)?
                        .0
                        .as_binary()
                        .clone(),
                ),
                _ => Values::Bytes(as_wkb(&array, field)?),
            };
            call.arguments.push(Argument { values, step });
        }
        Ok(call)
    }

    pub fn has(&self, argument: usize) -> bool {
        argument < self.arguments.len()
    }

    /// The first argument, which is bytes or text, as it is.
    pub fn first(&self) -> ArrayRef {
        let array: ArrayRef = match &self.arguments[0].values {
            Values::Bytes(bytes) => Arc::new(bytes.clone()),
            Values::Texts(texts) => Arc::new(texts.clone()),
            _ => unreachable!("the signature says so"),
        };
        match self
            .nulls
            .as_ref()
            .is_some_and(|nulls| nulls.null_count() == self.rows)
        {
            true => new_null_array(array.data_type(), self.rows),
            false => array,
        }
    }

    /// A double argument by row, for a loop that is too tight for [`Row`]. What a NULL hides is arbitrary.
    #[inline]
    pub fn doubles(&self, argument: usize) -> impl Fn(usize) -> f64 {
        let Argument { values, step } = &self.arguments[argument];
        let (Values::Doubles(values), step) = (values, *step) else {
            unreachable!("the signature says so");
        };
        let values = &values[..];
        move |index| values[index * step]
    }

    /// `None` if an argument is NULL there.
    #[inline]
    pub fn row(&self, index: usize) -> Option<Row<'_>> {
        self.nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(index))
            .then_some(Row { call: self, index })
    }

    /// A number or a truth value for each row.
    #[inline]
    pub fn each<'a, T: Value, O: Outcome<T>>(
        &'a self,
        mut answer: impl FnMut(Row<'a>) -> O,
    ) -> Result<ArrayRef> {
        let (mut values, mut nulls) = (
            Vec::with_capacity(self.rows),
            NullBufferBuilder::new(self.rows),
        );
        for index in 0..self.rows {
            let value = self
                .row(index)
                .map_or(Ok(None), |row| answer(row).settle())?;
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok(T::array(values, nulls.finish()))
    }

    /// As [`Self::each`], with the first `N` arguments decoded.
    #[inline]
    pub fn values<const N: usize, T: Value, O: Outcome<T>>(
        &self,
        mut answer: impl FnMut([Shape; N], Row) -> O,
    ) -> Result<ArrayRef> {
        let mut decoded = Decoded::<N>::new();
        self.each(|row| -> Result<Option<T>> { answer(decoded.load(row)?, row).settle() })
    }

    /// As [`Self::each`], with the first two arguments ready to be related.
    #[inline]
    pub fn pairs<T: Value, O: Outcome<T>>(
        &self,
        mut answer: impl FnMut(Item, Item, Row) -> O,
    ) -> Result<ArrayRef> {
        let (mut first, mut second) = (Slot::default(), Slot::default());
        self.each(|row| -> Result<Option<T>> {
            answer(first.load(row.bytes(0))?, second.load(row.bytes(1))?, row).settle()
        })
    }

    /// Bytes for each row, which `write` appends.
    #[inline]
    pub fn bytes<'a, const N: usize, O: Outcome<()>>(
        &'a self,
        mut write: impl FnMut([Shape; N], Row<'a>, &mut Vec<u8>) -> O,
    ) -> Result<ArrayRef> {
        let mut decoded = Decoded::<N>::new();
        let column = bytes_column(self.rows, |index, out| match self.row(index) {
            Some(row) => Ok(write(decoded.load(row)?, row, out).settle()?.is_some()),
            None => Ok(false),
        });
        Ok(Arc::new(column?))
    }

    #[inline]
    pub fn texts<'a, const N: usize, O: Outcome<()>>(
        &'a self,
        write: impl FnMut([Shape; N], Row<'a>, &mut Vec<u8>) -> O,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::try_from_binary(
            self.bytes(write)?.as_binary::<i32>().clone(),
        )?))
    }

    /// A geometry for each row, which `build` adds to an empty one.
    #[inline]
    pub fn geometries<'a, const N: usize, O: Outcome<()>>(
        &'a self,
        mut build: impl FnMut([Shape; N], Row<'a>, &mut Geometry) -> O,
    ) -> Result<ArrayRef> {
        let mut built = Geometry::default();
        self.bytes(|shapes, row, out| -> Result<Option<()>> {
            built.reset(Dims::XY);
            let outcome = build(shapes, row, &mut built).settle()?;
            if outcome.is_some() {
                built.check()?;
                wkb::write(built.shape(), out);
            }
            Ok(outcome)
        })
    }
}

struct Decoded<const N: usize> {
    geometries: [Geometry; N],
    has_constants: bool,
}

impl<const N: usize> Decoded<N> {
    fn new() -> Self {
        Self {
            geometries: std::array::from_fn(|_| Geometry::default()),
            has_constants: false,
        }
    }

    #[inline]
    fn load(&mut self, row: Row) -> Result<[Shape<'_>; N]> {
        for (argument, geometry) in self.geometries.iter_mut().enumerate() {
            if row.call.arguments[argument].step > 0 || !self.has_constants {
                wkb::read(row.bytes(argument), geometry)?;
            }
        }
        self.has_constants = true;
        Ok(self.geometries.each_ref().map(Geometry::shape))
    }
}

/// The arguments in one row. Those that are optional come as `Option`s.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    call: &'a Call,
    index: usize,
}

macro_rules! accessor {
    ($name:ident: $variant:ident => $type:ty, |$values:ident, $place:ident| $value:expr) => {
        #[inline]
        pub fn $name(self, argument: usize) -> Option<$type> {
            match self.call.arguments.get(argument)? {
                Argument {
                    values: Values::$variant($values),
                    step,
                } => {
                    let $place = self.index * step;
                    Some($value)
                }
                _ => None,
            }
        }
    };
}

impl<'a> Row<'a> {
    accessor!(try_bytes: Bytes => &'a [u8], |values, place| values.value(place));
    accessor!(try_double: Doubles => f64, |values, place| values[place]);
    accessor!(integer: Integers => i64, |values, place| values[place]);
    accessor!(boolean: Booleans => bool, |values, place| values.value(place));
    accessor!(text: Texts => &'a str, |values, place| values.value(place));
    accessor!(list: Lists => BinaryArray, |values, place| values.value(place).as_binary().clone());

    #[inline]
    pub fn bytes(self, argument: usize) -> &'a [u8] {
        self.try_bytes(argument).expect("the signature requires it")
    }

    /// 0 if it is left out.
    #[inline]
    pub fn double(self, argument: usize) -> f64 {
        self.try_double(argument).unwrap_or(0.0)
    }
}

pub(super) trait Value: Default + Sized {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef;
}

impl Value for f64 {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Float64Array::new(values.into(), nulls))
    }
}

impl Value for i32 {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Int32Array::new(values.into(), nulls))
    }
}

impl Value for bool {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(BooleanArray::new(
            BooleanBuffer::collect_bool(values.len(), |row| values[row]),
            nulls,
        ))
    }
}

/// What a kernel may return: a value, which may be NULL, and may be an error.
pub(super) trait Outcome<T> {
    fn settle(self) -> Result<Option<T>>;
}

impl<T> Outcome<T> for Option<T> {
    #[inline]
    fn settle(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<T> Outcome<T> for Result<Option<T>> {
    #[inline]
    fn settle(self) -> Self {
        self
    }
}

impl Outcome<()> for Result<()> {
    #[inline]
    fn settle(self) -> Result<Option<()>> {
        self.map(Some)
    }
}

macro_rules! plain_outcomes {
    ($($type:ty),*) => {$(
        impl Outcome<$type> for $type {
            #[inline]
            fn settle(self) -> Result<Option<Self>> {
                Ok(Some(self))
            }
        }
    )*};
}
plain_outcomes!(f64, i32, bool, ());
