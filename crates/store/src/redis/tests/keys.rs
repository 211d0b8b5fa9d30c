//! What Redis ends up holding.

use weir_limits::{Rate, Rule};

use super::*;
use crate::{Conclusion, Fingerprint, Limit, Note, RETENTION, Settlement, StoreError};

#[tokio::test]
async fn every_key_is_named_by_the_format_and_lives_as_long_as_its_use() {
    let (server, clock) = (RedisServer::start(), Clock::system());
    let rig = rig(options(&server), &clock).await;
    let slow = Rule::TokenBucket { rate: Rate::new(1, SECOND), burst: 100 };
    let (drained, tries) = (charge(limit(slow), stranger(1)), login(stranger(2)));
    rig.send(&costing(100, &drained)).await;
    rig.send(&tries).await;
    rig.send(&charge(limit(Rule::Concurrency(1)), stranger(3))).await;
    rig.send(&charge(limit(monthly(0)), stranger(4))).await;
    rig.send(&acme(monthly(9))).await;
    rig.store.claim(record_key("acme", "pay"), Fingerprint::of(["r"]), HOUR).await.unwrap();
    rig.store
        .put_note("bans", Note { expires_at: clock.now() + HOUR, ..note("k", "v") })
        .await
        .unwrap();

    let ttl = |key: &str| server.command(&["TTL", key]).parse::<i64>().unwrap();
    let keys = server.keys();
    for key in &keys {
        assert!(key.starts_with("weir:1:{") || key == "weir:{0}:format", "{key}");
        assert!((1..=(RETENTION + DAY * 33).as_secs().cast_signed()).contains(&ttl(key)), "{key}");
    }
    let of = |number| keys.iter().filter(move |key| key.contains(&stranger(number).id.to_string()));
    assert!((70..=101).contains(&ttl(of(1).next().unwrap())));
    let mut log: Vec<_> = of(2).map(|key| server.command(&["TYPE", key])).collect();
    log.sort();
    assert_eq!(log, ["string", "zset"]);
    assert!(of(2).all(|key| (3570..=3601).contains(&ttl(key))));
    assert_eq!(of(4).count(), 0, "a refusal takes no room");
}

#[tokio::test]
async fn a_released_claim_leaves_nothing_behind() {
    let server = RedisServer::start();
    let (rig, key) = (rig(options(&server), &start_clock()).await, record_key("acme", "pay"));
    let before = server.keys().len();
    rig.store.conclude(key, rig.win(key).await, Conclusion::Released).await.unwrap();
    assert_eq!(server.keys().len(), before, "{:?}", server.keys());
}

#[tokio::test]
async fn expired_records_stop_counting_while_no_request_comes() {
    let server = RedisServer::start();
    let rig = rig(options(&server), &start_clock()).await;
    rig.complete(record_key("acme", "pay"), &"paid".into()).await;
    rig.clock.advance(HOUR);
    eventually(async || !server.keys().iter().any(|key| key.ends_with("record-sizes"))).await;
}

#[tokio::test]
async fn a_subjects_key_sheds_expired_counters_and_holds_any_number() {
    let server = RedisServer::start();
    let rig = rig(options(&server), &start_clock()).await;
    let named = |name: u32| {
        charge(Limit::new("plan", &name.to_string(), "requests", bucket(1, HOUR)), stranger(1))
    };
    let size = || {
        let key = server.keys().into_iter().find(|key| key.contains(":c:")).unwrap();
        server.command(&["STRLEN", &key])
    };
    let charges: Vec<_> = (0..1700).map(named).collect();
    assert!(rig.store.decide(&charges).await.admitted);
    assert_eq!((rig.reading(&charges[1699]).await.used, size()), (1, (16 + 1700 * 40).to_string()));

    rig.clock.advance(HOUR);
    let receipt = rig.reserve(&charges[7]).await;
    assert_eq!(size(), "56");
    rig.store.settle(&charges[7], &receipt, Settlement::Refund(1));
    assert_eq!(rig.reading(&charges[7]).await.used, 0);
    assert!(!server.keys().iter().any(|key| key.contains(":c:")));
}

#[tokio::test]
async fn each_routes_counters_have_a_key_of_their_own() {
    let server = RedisServer::start();
    let rig = rig(options(&server), &start_clock()).await;
    for scope in ["top", "plan", "route:a", "route:b"] {
        let limit = Limit::new(scope, "it", "requests", bucket(1, HOUR));
        assert!(rig.decide(&[&charge(limit, stranger(1))]).await.admitted);
    }
    let mut keys = server.keys();
    keys.retain(|key| key.contains(":c:"));
    keys.sort();
    let sizes: Vec<_> = keys.iter().map(|key| server.command(&["STRLEN", key])).collect();
    assert_eq!(sizes, ["96", "56", "56"], "{keys:?}");
}

#[tokio::test]
async fn the_state_of_a_newer_release_is_left_alone() {
    let server = RedisServer::start();
    let running = rig(options(&server), &start_clock()).await;
    server.command(&["SET", "weir:{0}:format", "2"]);

    let refusal = Redis::connect(options(&server), start_clock(), &Registry::new()).await.err();
    assert!(matches!(refusal, Some(StoreError::Unusable(why)) if why.contains("format 2")));
    eventually(async || !running.store.status().up).await;
    assert!(!running.decide(&[&acme(monthly(9))]).await.admitted);
    assert!(!server.keys().iter().any(|key| key.contains(":c:")));
}

#[tokio::test]
async fn settings_that_lose_state_are_reported() {
    let cases = [
        ("appendonly yes", None),
        ("", Some("keeps nothing on disk")),
        ("save 3600 1", Some("keeps only snapshots")),
        ("appendonly yes\nmaxmemory-policy volatile-lru", Some("maxmemory-policy volatile-lru")),
    ];
    for (settings, problem) in cases {
        let server = RedisServer::with(settings);
        let status = connect(options(&server), start_clock()).await.status();
        assert!(status.up);
        assert_eq!(status.problems.len(), problem.iter().len(), "{status:?}");
        assert!(problem.is_none_or(|problem| status.problems[0].contains(problem)), "{status:?}");
    }
}
