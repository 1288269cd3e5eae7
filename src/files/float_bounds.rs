//! Parquet's least and greatest values leave NaN out, and in SQL it is above every number. So the greatest float of a
//! file, a row group or a page bounds nothing, and must not be used to skip one.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, Literal, lit};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;
use object_store::{ObjectMeta, ObjectStore};

type Expression = Arc<dyn PhysicalExpr>;

/// Parquet, with no greatest float in a file's statistics.
#[derive(Debug)]
pub(super) struct UnboundedFloats(pub ParquetFormat);

#[async_trait]
impl FileFormat for UnboundedFloats {
    fn get_ext(&self) -> String {
        self.0.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.0.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.0.compression_type()
    }

    async fn infer_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.0.infer_schema(state, store, files).await
    }

    async fn infer_stats(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        let mut statistics = self
            .0
            .infer_stats(state, store, schema.clone(), file)
            .await?;
        for (column, field) in statistics.column_statistics.iter_mut().zip(schema.fields()) {
            if field.data_type().is_floating() {
                column.max_value = Precision::Absent;
            }
        }
        Ok(statistics)
    }

    async fn create_physical_plan(
        &self,
        state: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.create_physical_plan(state, scan).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.0.file_source(schema)
    }
}

/// Keeps the comparisons that a NaN would pass from skipping row groups and pages.
#[derive(Debug)]
pub(super) struct WithNanInMind;

impl PhysicalExprAdapterFactory for WithNanInMind {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let stock = DefaultPhysicalExprAdapterFactory.create(table, file)?;
        Ok(Arc::new(Adapter(stock)))
    }
}

#[derive(Debug)]
struct Adapter(Arc<dyn PhysicalExprAdapter>);

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expression: Expression) -> Result<Expression> {
        let hide = |part: Expression| {
            let Some((place, constant)) = passed_by_nan(&part) else {
                return Ok(Transformed::no(part));
            };
            // Nothing is known of the bounds of a product.
            let mut operands: Vec<_> = part.children().into_iter().cloned().collect();
            let one = lit(ScalarValue::new_one(&constant.data_type())?);
            let product = BinaryExpr::new(operands[place].clone(), Operator::Multiply, one);
            operands[place] = Arc::new(product);
            part.with_new_children(operands).map(Transformed::yes)
        };
        Ok(self.0.rewrite(expression)?.transform_up(hide)?.data)
    }
}

/// A comparison's float constant, if a NaN may pass it, and the place of the operand that it is compared with.
fn passed_by_nan(part: &Expression) -> Option<(usize, ScalarValue)> {
    let float = |operand: &Expression| {
        let value = operand.downcast_ref::<Literal>()?.value();
        value.data_type().is_floating().then(|| value.clone())
    };
    let is_nan = |value: &ScalarValue| value.to_string() == "NaN";
    if let Some(test) = part.downcast_ref::<InListExpr>() {
        let mut items = test.list().iter().filter_map(float);
        return Some((0, items.find(|item| test.negated() || is_nan(item))?));
    }
    let test = part.downcast_ref::<BinaryExpr>()?;
    let (place, comparison, constant) = match float(test.right()) {
        Some(constant) => (0, *test.op(), constant),
        None => (1, test.op().swap()?, float(test.left())?),
    };
    use Operator::*;
    match comparison {
        Gt | GtEq | NotEq | IsDistinctFrom => Some((place, constant)),
        Eq | LtEq | IsNotDistinctFrom if is_nan(&constant) => Some((place, constant)),
        _ => None,
    }
}
