//! GeoParquet, GeoJSON, Shapefile and FlatGeobuf.

use std::sync::Arc;

use terrane::arrow::array::{ArrayRef, BinaryArray, Float64Array, RecordBatch, StructArray};
use terrane::datafusion::parquet::arrow::ArrowWriter;
use terrane::datafusion::parquet::file::metadata::KeyValue;
use terrane::datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use terrane::spatial::SpatialType;

use crate::fixture::{self, Folder, refusal, run};

#[tokio::test]
async fn copies_keep_geometries_and_their_system() {
    let (folder, mut session) = Folder::new().await;
    let grid = "SELECT i AS id, 'a \"b\"' AS name, CASE WHEN i < 100 THEN ST_Point(i % 10, i / 10, 2263) WHEN i = 100 THEN 'POINT EMPTY' END AS geometry
        FROM generate_series(0, 101) s(i)";
    run(&mut session, &format!("CREATE TABLE t AS {grid}")).await;
    let all = |from: &str| format!("SELECT id, name, ST_AsEWKT(geometry) FROM {from} ORDER BY id");
    for name in ["t.parquet", "t.geojson", "t.geojson.gz"].map(|name| folder.name(name)) {
        run(&mut session, &format!("COPY t TO {name}")).await;
        assert_eq!(
            run(&mut session, &all(&name)).await,
            run(&mut session, &all("t")).await
        );
        let area = "ST_MakeEnvelope(2, 2, 6, 6)";
        for (filter, count) in [
            (format!("ST_Contains({area}, geometry)"), "9"),
            (format!("ST_Within({area}, geometry)"), "0"),
            (format!("ST_CoveredBy(geometry, {area})"), "25"),
            (format!("NOT ST_Intersects(geometry, {area})"), "76"),
        ] {
            assert_eq!(
                run(
                    &mut session,
                    &format!("SELECT count(*) FROM {name} WHERE {filter}")
                )
                .await,
                count
            );
        }
    }
    let (csv, earth) = (folder.name("t.csv"), folder.name("earth.parquet"));
    run(&mut session, &format!("COPY t TO {csv}")).await;
    run(
        &mut session,
        "CREATE TABLE u (id BIGINT, name TEXT, geometry GEOMETRY(Point, 2263))",
    )
    .await;
    run(&mut session, &format!("COPY u FROM {csv}")).await;
    assert_eq!(
        run(&mut session, &all("u")).await,
        run(&mut session, &all("t")).await
    );
    run(
        &mut session,
        &format!("COPY (SELECT 'LINESTRING(0 0,0 1)'::geography AS e) TO {earth}"),
    )
    .await;
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT round(ST_Length(e)) FROM {earth}")
        )
        .await,
        "110574.0"
    );
}

#[tokio::test]
async fn natively_encoded_geoparquet_is_read_and_upserted() {
    let (folder, mut session) = Folder::new().await;
    let axis = |name, values: [f64; 2]| {
        (
            name,
            Arc::new(Float64Array::from(values.to_vec())) as ArrayRef,
        )
    };
    let points: ArrayRef = Arc::new(
        StructArray::try_from(vec![axis("x", [1.0, 3.0]), axis("y", [2.0, 4.0])]).unwrap(),
    );
    let batch = RecordBatch::try_from_iter([("g", points.clone())]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.append_key_value_metadata(KeyValue::new(
        "geo".into(),
        r#"{"columns": {"g": {"encoding": "point"}}}"#.to_owned(),
    ));
    let name = folder.write("native.parquet", writer.into_inner().unwrap());
    run(&mut session, &format!("CREATE TABLE t AS FROM {name}")).await;

    let field = batch
        .schema()
        .field(0)
        .clone()
        .with_metadata([("ARROW:extension:name".into(), "geoarrow.point".into())].into());
    let tagged = RecordBatch::try_new(
        Arc::new(terrane::arrow::datatypes::Schema::new(vec![field])),
        vec![points],
    )
    .unwrap();
    session.upsert("t", tagged).await.unwrap();
    let rows = session
        .sql("SELECT DISTINCT g FROM t ORDER BY ST_X(g)")
        .await
        .unwrap();
    assert_eq!(
        SpatialType::of(rows.schema().field(0)),
        Some(SpatialType::geometry(4326))
    );
    assert_eq!(
        fixture::cells(&rows.collect().await.unwrap()),
        [["POINT(1 2)"], ["POINT(3 4)"]]
    );
}

#[tokio::test]
async fn a_point_in_geoparquet_is_the_same_in_either_byte_order() {
    let (folder, mut session) = Folder::new().await;
    let big = [
        &[0, 0, 0, 0, 1][..],
        &1_f64.to_be_bytes(),
        &2_f64.to_be_bytes(),
    ]
    .concat();
    let little = [
        &[1, 1, 0, 0, 0][..],
        &1_f64.to_le_bytes(),
        &2_f64.to_le_bytes(),
    ]
    .concat();
    let points: ArrayRef = Arc::new(BinaryArray::from_iter_values([big, little]));
    let batch = RecordBatch::try_from_iter([("g", points)]).unwrap();
    for statistics in [EnabledStatistics::Chunk, EnabledStatistics::None] {
        let properties = WriterProperties::builder().set_statistics_enabled(statistics);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        let described = r#"{"columns": {"g": {"encoding": "WKB"}}}"#.to_owned();
        writer.append_key_value_metadata(KeyValue::new("geo".into(), described));
        let name = folder.write(
            &format!("{statistics:?}.parquet"),
            writer.into_inner().unwrap(),
        );
        let query = format!("SELECT DISTINCT g, ST_SRID(g) FROM {name}");
        assert_eq!(run(&mut session, &query).await, "POINT(1 2) 4326");
    }
}

#[tokio::test]
async fn geojson_is_read_in_each_of_its_forms() {
    let (folder, mut session) = Folder::new().await;
    let point = r#"{"coordinates": [0.1, 2], "type": "Point"}"#;
    let first = format!(
        r#"{{"type": "Feature", "id": 7, "geometry": {point}, "properties": {{"n": 1, "geometry": "x"}}}}"#
    );
    let second = r#"{"type": "Feature", "geometry": null, "properties": {"n": 2.5}}"#;
    let both = "7 1.0 x POINT(0.1 2)\nNULL 2.5 NULL NULL";
    for (contents, rows) in [
        (
            format!(
                "\u{feff}{{\"features\": [{first},\r\n{second}], \"type\": \"FeatureCollection\"}}"
            ),
            both,
        ),
        (format!("{first}\n{second}\n"), both),
        (format!("\u{1e}{first}\n\u{1e}{second}\n"), both),
        (
            ["[1]", r#"{"a": 2}"#, r#""x""#]
                .map(|n| second.replace("2.5", n))
                .concat(),
            "[1] NULL\n{\"a\":2} NULL\nx NULL",
        ),
        (point.to_owned(), "POINT(0.1 2)"),
        (
            r#"{"type": "FeatureCollection", "features": []}"#.to_owned(),
            "",
        ),
    ] {
        assert_eq!(
            run(
                &mut session,
                &format!("FROM {}", folder.write("f.geojson", contents))
            )
            .await,
            rows
        );
    }
    for (contents, cause) in [
        ("", "it is empty"),
        (&first[..40], "EOF while parsing"),
        (
            r#"{"type": "Point", "coordinates": [1]}"#,
            "fewer than two numbers",
        ),
        (&"[".repeat(9999), "invalid type"),
    ] {
        let message = refusal(
            &mut session,
            &format!("FROM {}", folder.write("f.geojson", contents)),
        )
        .await
        .to_string();
        assert!(
            message.contains("f.geojson") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn the_command_line_prints_geojson() {
    let sql = "SELECT 1 AS id, ST_Point(1, 2, 3857) AS g, ST_Point(3, 4) AS other";
    let (status, out, _) =
        fixture::outcome(fixture::terrane(":memory:").args(["--format=geojson", "-c", sql]));
    let expected = r#"{"type":"FeatureCollection","crs":{"type":"name","properties":{"name":"EPSG:3857"}},"features":[
{"type":"Feature","properties":{"id":1,"other":"POINT(3 4)"},"geometry":{"type":"Point","coordinates":[1,2]}}
]}
"#;
    assert_eq!((status, &*out), (0, expected));
}

/// One polygon of these rings, and one NULL.
fn shp(rings: &[[[f64; 2]; 4]]) -> Vec<u8> {
    let count = rings.len() as u32;
    let mut record = [
        &5u32.to_le_bytes()[..],
        &[0; 32],
        &count.to_le_bytes(),
        &(count * 4).to_le_bytes(),
    ]
    .concat();
    record.extend((0..count).flat_map(|ring| (ring * 4).to_le_bytes()));
    record.extend(
        rings
            .as_flattened()
            .as_flattened()
            .iter()
            .flat_map(|n| n.to_le_bytes()),
    );
    let framed = |record: &[u8]| {
        [
            &[0; 4][..],
            &(record.len() as u32 / 2).to_be_bytes(),
            record,
        ]
        .concat()
    };
    [
        &9994u32.to_be_bytes()[..],
        &[0; 96],
        &framed(&record),
        &framed(&[0; 4]),
    ]
    .concat()
}

#[tokio::test]
async fn a_shapefile_gets_its_holes_its_attributes_and_its_system() {
    let (folder, mut session) = Folder::new().await;
    let hole = [[1.0, 1.0], [2.0, 1.0], [1.0, 2.0], [1.0, 1.0]];
    let shell = |x: f64| [[x, 0.0], [x, 9.0], [x + 9.0, 0.0], [x, 0.0]];
    let file = shp(&[hole, shell(20.0), shell(0.0)]);
    let name = folder.write("f.shp", &file);
    folder.write("f.prj", r#"GEOGCS["GCS_WGS_1984",DATUM["D_WGS_1984",SPHEROID["WGS_1984",6378137.0,298.257223563]],PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]]"#);
    let column =
        |name: &[u8; 4], kind: u8| [&name[..], &[0; 7], &[kind], &[0; 4], &[4], &[0; 15]].concat();
    let header = [&[3, 99, 1, 1, 2, 0, 0, 0, 97, 0, 9, 0][..], &[0; 20]].concat();
    folder.write(
        "f.dbf",
        [
            &header[..],
            &column(b"NAME", b'C'),
            &column(b"SIZE", b'N'),
            b"\r caf\xe9  12         ",
        ]
        .concat(),
    );
    folder.write("f.cpg", "1252");
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT name, size, ST_AsEWKT(geometry) FROM {name}")
        )
        .await,
        "café 12 SRID=4326;MULTIPOLYGON(((20 0,20 9,29 0,20 0)),((0 0,0 9,9 0,0 0),(1 1,2 1,1 2,1 1)))\nNULL NULL NULL"
    );
    let (mut wide, mut header) = (column(b"SIZE", b'N'), header);
    (wide[16], header[8], header[10]) = (18, 65, 19);
    folder.write(
        "f.dbf",
        [
            &header[..],
            &wide,
            b"\r*                 1   9007199254740993",
        ]
        .concat(),
    );
    folder.write("f.cpg", "latin1");
    assert_eq!(
        run(&mut session, &format!("FROM {name}")).await,
        "9007199254740993 NULL"
    );
    folder.write("f.shp", &file[..150]);
    assert!(
        refusal(&mut session, &format!("FROM {name}"))
            .await
            .to_string()
            .contains("shorter than it declares")
    );
}

#[tokio::test]
async fn flatgeobuf_is_read() {
    use flatgeobuf::geozero::{ColumnValue, PropertyProcessor, geojson::GeoJson};
    let (folder, mut session) = Folder::new().await;
    let crs = flatgeobuf::FgbCrs {
        code: 3857,
        ..Default::default()
    };
    let options = flatgeobuf::FgbWriterOptions {
        crs,
        ..Default::default()
    };
    let mut writer =
        flatgeobuf::FgbWriter::create_with_options("f", flatgeobuf::GeometryType::Point, options)
            .unwrap();
    writer.add_column("n", flatgeobuf::ColumnType::Long, |_, _| {});
    let point = GeoJson(r#"{"type": "Point", "coordinates": [1, 2]}"#);
    writer
        .add_feature_geom(point, |feature| {
            drop(feature.property(0, "n", &ColumnValue::Long(7)))
        })
        .unwrap();
    let mut file = Vec::new();
    writer.write(&mut file).unwrap();
    let name = folder.write("f.fgb", &file);
    assert_eq!(
        run(
            &mut session,
            &format!("SELECT n, ST_AsEWKT(geometry) FROM {name}")
        )
        .await,
        "7 SRID=3857;POINT(1 2)"
    );
    folder.write("f.fgb", &file[..file.len() - 9]);
    assert_eq!(
        refusal(&mut session, &format!("FROM {name}"))
            .await
            .sqlstate(),
        "22P04"
    );
}
