//! `time_bucket`, as DuckDB and TimescaleDB have it: `date_bin`, with weeks that start on Monday.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::datetime::date_bin;
use datafusion::logical_expr::scalar_doc_sections::DOC_SECTION_DATETIME;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::scalar::ScalarValue;

const NANOS_A_DAY: i64 = 86_400_000_000_000;
/// The first day of 2000, and its first Monday, in days from 1970.
const ORIGIN_OF_MONTHS: i64 = 10_957;
const ORIGIN_OF_WEEKS: i64 = 10_959;

static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let about = "The start of the bucket of that width that has the timestamp. Weeks start on Monday, unless an origin is given.";
    Documentation::builder(
        DOC_SECTION_DATETIME,
        about,
        "time_bucket(interval, timestamp [, origin])",
    )
    .build()
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct TimeBucket(Arc<ScalarUDF>);

pub(super) fn function() -> ScalarUDF {
    TimeBucket(date_bin()).into()
}

impl ScalarUDFImpl for TimeBucket {
    fn name(&self) -> &str {
        "time_bucket"
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, inputs: &[DataType]) -> Result<DataType> {
        self.0.return_type(inputs)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [width, time] = &call.args[..]
            && matches!(time.data_type(), DataType::Timestamp(..))
        {
            let days = match width {
                ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(width)))
                    if width.months != 0 =>
                {
                    ORIGIN_OF_MONTHS
                }
                _ => ORIGIN_OF_WEEKS,
            };
            let origin = ScalarValue::TimestampNanosecond(Some(days * NANOS_A_DAY), None);
            call.args.push(ColumnarValue::Scalar(origin));
        }
        self.0.inner().invoke_with_args(call)
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&DOCUMENTATION)
    }
}
