//! Embeds the 99 query texts. They are the TPC's, so this repository has no copy: they are read from the
//! pinned datafusion-distributed package.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PACKAGE: &str = "datafusion-distributed";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=Cargo.toml");
    let folder = package_folder()?.join("testdata/tpcds/queries");
    let texts = (1..=99)
        .map(|number| fs::read_to_string(folder.join(format!("q{number}.sql"))))
        .collect::<Result<Vec<_>, _>>()?;
    let out = PathBuf::from(env::var("OUT_DIR")?).join("queries.rs");
    Ok(fs::write(out, format!("{texts:?}"))?)
}

fn package_folder() -> Result<PathBuf, Box<dyn Error>> {
    let output = Command::new(env::var("CARGO")?)
        .args(["metadata", "--format-version=1"])
        .output()?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(format!("cannot fetch {PACKAGE}, which has the query texts: {cause}").into());
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let folder = (packages.find(|package| package["name"] == PACKAGE))
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(folder
        .ok_or(format!("{PACKAGE} is not a dependency"))?
        .into())
}
