//! The PostgreSQL server, through tokio-postgres and through bare sockets. `tests/clients` has the other clients.

use std::time::{Duration, SystemTime};

use futures::{SinkExt, TryStreamExt};
use rand::prelude::*;
use terrane::server::{Server, Serving};
use terrane::{Database, ErrorKind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls};

const PASSWORD: &str = "a secret";

async fn serve(choose: impl FnOnce(Server) -> Server) -> Serving {
    let server = Server::new(Database::open(":memory:").await.unwrap(), PASSWORD);
    choose(server.postgres(([127, 0, 0, 1], 0).into()))
        .start()
        .await
        .unwrap()
}

async fn socket(server: &Serving) -> TcpStream {
    TcpStream::connect(server.postgres_address().unwrap())
        .await
        .unwrap()
}

/// The client, the task that has its socket, and another handle on that socket.
async fn try_connect(
    server: &Serving,
) -> Result<(Client, JoinHandle<()>, TcpStream), tokio_postgres::Error> {
    let own = socket(server).await.into_std().unwrap();
    let [own, other] =
        [own.try_clone().unwrap(), own].map(|handle| TcpStream::from_std(handle).unwrap());
    let (client, connection) = Config::new()
        .user("anyone")
        .password(PASSWORD)
        .connect_raw(own, NoTls)
        .await?;
    Ok((
        client,
        tokio::spawn(async { drop(connection.await) }),
        other,
    ))
}

/// Waits for a free seat.
async fn connect(server: &Serving) -> (Client, JoinHandle<()>, TcpStream) {
    loop {
        match try_connect(server).await {
            Ok(connected) => return connected,
            // On a busy machine, logging in may itself take longer than a short stall timeout.
            Err(error) => assert!(matches!(error.code().unwrap().code(), "53300" | "25P03")),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn count(client: &Client) -> i64 {
    client
        .query_one("SELECT count(*) FROM t", &[])
        .await
        .unwrap()
        .get(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn prepared_statements_learn_their_types_and_see_new_rows() {
    let server = serve(|server| server).await;
    let (mut client, ..) = connect(&server).await;
    client.batch_execute("CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT, speed DOUBLE, at TIMESTAMP, tags TEXT[])").await.unwrap();
    let insert = client
        .prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5)")
        .await
        .unwrap();
    let select = client
        .prepare("SELECT name, speed, at, tags FROM t WHERE id = $1")
        .await
        .unwrap();
    let (at, tags) = (
        SystemTime::UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001),
        vec!["a", "b"],
    );
    for id in 0..5_i64 {
        assert!(client.query_opt(&select, &[&id]).await.unwrap().is_none());
        assert_eq!(
            client
                .execute(&insert, &[&id, &"it's", &0.5, &at, &tags])
                .await
                .unwrap(),
            1
        );
        let row = client.query_one(&select, &[&id]).await.unwrap();
        assert_eq!(
            (row.get(0), row.get(1), row.get(2), row.get(3)),
            ("it's", 0.5, at, tags.clone())
        );
    }
    assert_eq!(
        client
            .execute(
                "UPDATE t SET speed = speed + $1 WHERE id < $2",
                &[&1.0, &2_i64]
            )
            .await
            .unwrap(),
        2
    );
    let near =
        "SELECT ST_Point($1, $2) AS place, ST_Distance(ST_Point($1, $2), ST_Point(0, 0)) LIMIT $3";
    let row = client.query_one(near, &[&3.0, &4.0, &1_i64]).await.unwrap();
    assert_eq!(
        (row.columns()[0].type_().name(), row.get(1)),
        ("geometry", 5.0)
    );

    let transaction = client.transaction().await.unwrap();
    let portal = transaction
        .bind("SELECT id FROM t ORDER BY id", &[])
        .await
        .unwrap();
    for expected in [2, 2, 1, 0] {
        assert_eq!(
            transaction.query_portal(&portal, 2).await.unwrap().len(),
            expected
        );
    }
    transaction.commit().await.unwrap();

    client
        .batch_execute("ALTER TABLE t ALTER speed TYPE TEXT")
        .await
        .unwrap();
    assert_eq!(
        client.query(&select, &[&1_i64]).await.unwrap_err().code(),
        Some(&SqlState::FEATURE_NOT_SUPPORTED)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_streams_rows_in_and_changes_out() {
    let server = serve(|server| server).await;
    let ((writer, ..), (reader, ..)) = (connect(&server).await, connect(&server).await);
    writer
        .batch_execute("CREATE TABLE t (i INT); CREATE CONTINUOUS QUERY q AS FROM t")
        .await
        .unwrap();
    let mut changes = std::pin::pin!(
        reader
            .copy_out("COPY (SUBSCRIBE q) TO STDOUT")
            .await
            .unwrap()
    );
    let mut rows = std::pin::pin!(
        writer
            .copy_in::<_, &[u8]>("COPY t FROM STDIN")
            .await
            .unwrap()
    );
    for piece in [&b"1"[..], b"2\n"] {
        rows.send(piece).await.unwrap();
    }
    assert_eq!(rows.finish().await.unwrap(), 1);
    assert!(
        changes
            .try_next()
            .await
            .unwrap()
            .unwrap()
            .ends_with(b"\t1\t12\n")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_vanishes_or_stalls_leaves_nothing_and_frees_its_seat() {
    let server = serve(|server| {
        server
            .max_connections(1)
            .stall_timeout(Duration::from_millis(500))
    })
    .await;
    connect(&server)
        .await
        .0
        .batch_execute("CREATE TABLE t (i BIGINT)")
        .await
        .unwrap();
    for unfinished in [
        "BEGIN; INSERT INTO t VALUES (1)",
        "INSERT INTO t SELECT sum(i) FROM range(1000000000000) g(i)",
        "COPY t FROM STDIN",
        "FROM range(1000000000000)",
    ] {
        for vanishes in [true, false]
            .into_iter()
            .filter(|&vanishes| vanishes || !unfinished.starts_with("INSERT"))
        {
            let (client, task, mut socket) = connect(&server).await;
            assert_eq!(count(&client).await, 0);
            task.abort();
            let _ = task.await;
            let length = unfinished.len() as u32 + 5;
            socket
                .write_all(
                    &[
                        b"Q",
                        &length.to_be_bytes()[..],
                        unfinished.as_bytes(),
                        b"\0",
                    ]
                    .concat(),
                )
                .await
                .unwrap();
            let _stalling = (!vanishes).then_some(socket);
            assert_eq!(count(&connect(&server).await.0).await, 0, "{unfinished}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nonsense_ends_only_its_own_connection() {
    let server = serve(|server| server).await;
    let ((bystander, ..), mut chance) = (connect(&server).await, StdRng::seed_from_u64(9));
    bystander
        .batch_execute("CREATE TABLE t (i INT)")
        .await
        .unwrap();
    for round in 0..60 {
        let mut socket = match round % 3 {
            0 => socket(&server).await,
            _ => {
                let (client, task, socket) = connect(&server).await;
                client
                    .batch_execute("BEGIN; INSERT INTO t VALUES (1)")
                    .await
                    .unwrap();
                task.abort();
                let _ = task.await;
                socket
            }
        };
        let mut bytes = Vec::new();
        for _ in 0..20 {
            let body: Vec<u8> = (0..chance.random_range(0..12))
                .map(|_| *[0, 0, 0, 1, b'S', b'P', 0xff].choose(&mut chance).unwrap())
                .collect();
            let length = if chance.random_bool(0.02) {
                chance.random()
            } else {
                body.len() as u32 + 4
            };
            bytes.extend(
                [*b"QPBDECHSFdcf".choose(&mut chance).unwrap()]
                    .into_iter()
                    .chain(length.to_be_bytes())
                    .chain(body),
            );
        }
        let mut answer = Vec::new();
        let _ = (
            socket.write_all(&bytes).await,
            socket.shutdown().await,
            socket.read_to_end(&mut answer).await,
        );
        assert!(!String::from_utf8_lossy(&answer).contains("XX000"));
    }
    assert_eq!(count(&bystander).await, 0);
}

#[tokio::test]
async fn a_server_needs_a_password_and_off_loopback_tls() {
    let database = Database::open(":memory:").await.unwrap();
    for (password, host) in [("", [127, 0, 0, 1]), (PASSWORD, [0, 0, 0, 0])] {
        let refusal = Server::new(database.clone(), password)
            .flight((host, 0).into())
            .start()
            .await
            .unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::BadOption);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsigned_number_past_bigint_is_sent_as_text_and_refused_in_binary() {
    let server = serve(|server| server).await;
    let (client, ..) = connect(&server).await;
    let query = "SELECT 18446744073709551615::BIGINT UNSIGNED";
    let messages = client.simple_query(query).await.unwrap();
    let text = messages.iter().find_map(|message| match message {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    assert_eq!(text, Some("18446744073709551615"));
    let refusal = client.query(query, &[]).await.unwrap_err();
    assert_eq!(refusal.code(), Some(&SqlState::NUMERIC_VALUE_OUT_OF_RANGE));
}
