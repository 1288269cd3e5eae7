//! `terrane demo`: a generated fleet drives through fences, in memory.

use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use itertools::Itertools;
use terrane::server::{Server, Serving};
use terrane::{Database, ErrorKind, Session};

use crate::reports::{column_groups, texts};
use crate::serve;

/// The seconds that it runs for when nobody is watching.
const UNWATCHED_SECONDS: u64 = 8;
/// Each commit moves one of this many parts of the fleet.
const SHIFTS: u64 = 5;
const EVENTS_SHOWN: usize = 6;

const ALERTS: &str = "CREATE CONTINUOUS QUERY alerts WITH (retain = '10 seconds') AS
  SELECT f.id AS fence, v.id AS vehicle FROM fences f JOIN vehicles v
    ON ST_Intersects(f.area, v.location) AND array_has_all(v.tags, f.keywords)";
/// What a dispatcher keeps asking, for the layout to learn from.
const REPORT: &str = "SELECT depot, avg(fuel)::INT FROM vehicles
  GROUP BY depot ORDER BY avg(fuel) LIMIT 1";
/// The part of the map that the console shows.
const DOWNTOWN: &str = "ST_MakeEnvelope(0, 0, 24, 24)";

#[derive(Debug, Args)]
pub struct Demo {
    /// The size of the fleet
    #[arg(long, value_name = "N", default_value = "100000")]
    vehicles: NonZeroU32,

    /// How many fences it drives through
    #[arg(long, value_name = "N", default_value = "100000")]
    fences: NonZeroU32,

    /// When to stop [default: at Ctrl-C on a terminal, and otherwise 8]
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,

    /// Also show it on the console's map, at this port on loopback, until Ctrl-C
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = serve::HTTP_PORT)]
    http: Option<u16>,
}

/// What happened in about a second.
#[derive(Default)]
struct Period {
    moves: u64,
    enters: u64,
    exits: u64,
    /// Some of the last commit's changes, in words.
    events: Vec<String>,
}

pub async fn run(database: &Database, demo: &Demo) -> Result<bool> {
    let (mut session, mut out) = (database.session(), io::stdout());
    let Demo {
        vehicles, fences, ..
    } = demo;
    writeln!(
        out,
        "{vehicles} vehicles drive through {fences} fences, and one query watches them all:\n\n{ALERTS};\n"
    )?;
    let mut position = set_up(&mut session, demo).await?;

    let (mut dispatcher, mut console) = (database.session(), None);
    if let Some(port) = demo.http {
        console = Some(open_console(database, port).await?);
        // So that the scheduler has figures to show.
        dispatcher.set("deadline", "100 ms")?;
    }

    let screen = out.is_terminal().then(|| {
        ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
            .with_style(ProgressStyle::with_template("{msg}").expect("the template is valid"))
    });
    let seconds =
        (demo.seconds).or((screen.is_none() && console.is_none()).then_some(UNWATCHED_SECONDS));
    let (mut commits, mut shown_layout) = (0, String::new());
    for second in 1..=seconds.unwrap_or(u64::MAX) {
        let (mut period, started) = (Period::default(), Instant::now());
        while started.elapsed() < Duration::from_secs(1) {
            period.moves += drive(&mut session, commits % SHIFTS).await?;
            read_changes(&mut session, &mut position, &mut period).await?;
            commits += 1;
            if console.is_some() {
                report(&mut dispatcher).await?;
            }
        }
        let rate = |count: u64| (count as f64 / started.elapsed().as_secs_f64()).round();
        let mut lines = vec![format!(
            "{second:>3} s {:>9} moves/s {:>8} enters/s {:>8} exits/s",
            rate(period.moves),
            rate(period.enters),
            rate(period.exits)
        )];
        lines.extend(period.events.iter().map(|event| format!("      {event}")));
        for row in report(&mut dispatcher).await? {
            lines.push(format!(
                "      depot {} has the least fuel, {} litres a vehicle",
                row[0], row[1]
            ));
        }
        let tables = column_groups(&mut session).await?;
        let layout = tables.iter().filter(|(table, _)| table == "vehicles");
        let layout = layout.flat_map(|(_, groups)| groups).join(" ");
        if screen.is_some() || layout != shown_layout {
            lines.push(format!("      layout: {layout}"));
        }
        shown_layout = layout;
        match &screen {
            Some(screen) => screen.set_message(lines.join("\n")),
            None => writeln!(out, "{}", lines.join("\n"))?,
        }
    }
    screen.inspect(ProgressBar::abandon);
    Ok(true)
}

/// Prints a link that opens the console on the moving fleet.
async fn open_console(database: &Database, port: u16) -> Result<Serving> {
    let watched = format!(
        "CREATE CONTINUOUS QUERY downtown WITH (retain = '10 seconds') AS
       SELECT id, tags, location FROM vehicles WHERE ST_Intersects(location, {DOWNTOWN})"
    );
    database.session().sql(&watched).await?;
    let password = serve::new_password();
    let server = Server::new(database.clone(), &password).http((Ipv4Addr::LOCALHOST, port).into());
    let serving = server.start().await?;
    let fences = format!("FROM fences WHERE ST_Within(area, {DOWNTOWN})");
    let link = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([
            ("password", &*password),
            ("watch", "downtown"),
            ("sql", &fences),
        ])
        .finish();
    for address in serving.http_address().iter() {
        writeln!(
            io::stdout(),
            "To see it on a map, open http://{address}/#{link}\n"
        )?;
    }
    Ok(serving)
}

/// No rows if it misses its deadline.
async fn report(dispatcher: &mut Session) -> Result<Vec<Vec<String>>> {
    let is_late = |error: &terrane::Error| error.kind() == ErrorKind::Cancelled;
    match texts(dispatcher, REPORT).await {
        Err(error) if error.downcast_ref().is_some_and(is_late) => Ok(Vec::new()),
        rows => rows,
    }
}

/// Returns the commit that holds the query's first answer.
async fn set_up(session: &mut Session, demo: &Demo) -> Result<u64> {
    let Demo {
        vehicles, fences, ..
    } = demo;
    // The map grows with the fences, so that a vehicle is in about as many at any size.
    let side = f64::from(fences.get()).sqrt() * 2.0;
    let place = format!("ST_Point(random() * {side}, random() * {side})");
    let kind = "['bus', 'taxi', 'truck', 'van'][i % 4 + 1]";
    let statements = [
        format!(
            "CREATE TABLE fences (id BIGINT PRIMARY KEY, area GEOMETRY, keywords TEXT[])
             AS SELECT i, ST_Expand({place}, 0.5 + random()), [{kind}] FROM range({fences}) t(i)"
        ),
        format!(
            "CREATE TABLE vehicles (id BIGINT PRIMARY KEY, location GEOMETRY(Point), heading DOUBLE, fuel DOUBLE,
               tags TEXT[], depot INT, papers TEXT) WITH (layout_window = 50)
             AS SELECT i, {place}, random() * 2 * pi(), 80, [{kind}, ['diesel', 'hybrid'][i / 4 % 2 + 1]], i % 12,
               encode(sha512(i::TEXT), 'hex') FROM range({vehicles}) t(i)"
        ),
        ALERTS.to_owned(),
    ];
    for sql in statements {
        session.sql(&sql).await?;
    }
    let mut position = 0;
    read_changes(session, &mut position, &mut Period::default()).await?;
    Ok(position)
}

/// Vehicles go round in circles, so they stay on the map. Returns how many moved.
async fn drive(session: &mut Session, shift: u64) -> Result<u64> {
    let sql = format!(
        "UPDATE vehicles SET location = ST_Point(ST_X(location) + cos(heading) / 5, ST_Y(location) + sin(heading) / 5),
           heading = heading + 0.1, fuel = CASE WHEN fuel < 5 THEN 80 ELSE fuel - random() END
         WHERE id % {SHIFTS} = {shift}"
    );
    Ok(session.sql(&sql).await?.rows_affected().unwrap_or(0))
}

/// Notes the changes after `position`, and moves that past them.
async fn read_changes(
    session: &mut Session,
    position: &mut u64,
    period: &mut Period,
) -> Result<()> {
    let sql = format!(
        "SELECT _commit, count(*), CASE WHEN _diff > 0 THEN 'entered' ELSE 'left' END,
           first_value(vehicle), first_value(fence)
         FROM changes('alerts', since => {position}) GROUP BY _commit, _diff, vehicle % {} ORDER BY _commit",
        EVENTS_SHOWN / 2
    );
    period.events.clear();
    for row in texts(session, &sql).await? {
        *position = row[0].parse()?;
        match &*row[2] {
            "entered" => period.enters += row[1].parse::<u64>()?,
            _ => period.exits += row[1].parse::<u64>()?,
        }
        let event = format!("vehicle {} {} fence {}", row[3], row[2], row[4]);
        period.events.push(event);
    }
    Ok(())
}
