//! Benchmarks of terrane alone: `cargo run --release -p terrane-bench -- [NAME]...`.
//!
//! They count requests and bytes, or follow a long run, so they print tables of their own.

mod clusters;
mod geofences;
mod layouts;
mod library;
mod overload;
mod placement;
mod stalls;
mod upserts;

use sysinfo::{ProcessesToUpdate, System};
use terrane::arrow::array::AsArray;
use terrane::arrow::compute::cast;
use terrane::arrow::datatypes::{DataType, Float64Type};
use terrane::{Result, Session};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MIB: f64 = (1 << 20) as f64;

#[tokio::main]
async fn main() -> Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    // These are given their work by the scripts in `benches/peers`.
    if let [name, workload, numbers @ ..] = &names[..] {
        let numbers: Vec<usize> = numbers.iter().flat_map(|number| number.parse()).collect();
        match &**name {
            "geofences" => return geofences::moves(workload.as_ref(), &numbers).await,
            "clusters" => return clusters::compare(workload.as_ref(), numbers[0]).await,
            "library" => return library::time(workload.as_ref(), &names[2]).await,
            _ => {}
        }
    }
    let wanted = |name: &str| names.is_empty() || names.iter().any(|given| given == name);
    // First, while the process holds no other benchmark's memory.
    if wanted("soak") {
        upserts::soak().await?;
    }
    if wanted("upserts") {
        upserts::batches().await?;
    }
    if wanted("stalls") {
        stalls::during_changes().await?;
    }
    if wanted("overload") {
        std::thread::spawn(overload::open_loop)
            .join()
            .expect("it does not panic")?;
    }
    if wanted("placement") {
        placement::compare();
    }
    if wanted("wide") {
        layouts::wide().await?;
    }
    if wanted("unasked") {
        layouts::unasked().await?;
    }
    if wanted("hot") {
        layouts::hot_columns().await?;
    }
    if wanted("tpcds") {
        layouts::tpcds().await?;
    }
    Ok(())
}

/// Runs a statement to its end, and returns its first row as numbers.
async fn run(session: &mut Session, sql: &str) -> Result<Vec<f64>> {
    let batches = session.sql(sql).await?.collect().await?;
    let first = batches.iter().find(|batch| batch.num_rows() > 0);
    let number = |column| {
        let numbers = cast(column, &DataType::Float64).ok();
        numbers.map_or(f64::NAN, |numbers| {
            numbers.as_primitive::<Float64Type>().value(0)
        })
    };
    Ok(first
        .iter()
        .flat_map(|batch| batch.columns())
        .map(|c| number(c))
        .collect())
}

fn resident_bytes() -> u64 {
    let (mut system, id) = (
        System::new().expect("the system tells of its processes"),
        sysinfo::Pid::from_u32(std::process::id()),
    );
    system.refresh_processes(ProcessesToUpdate::Some(&[id]), false);
    system.process(id).map_or(0, |process| process.memory())
}
