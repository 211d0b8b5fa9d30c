use super::*;
use crate::embedded::{self, Contents, Embedded};
use crate::{Claim, Conclusion, Fingerprint, Limit, Settlement};

#[tokio::test]
async fn a_state_folder_is_carried_over_once() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), start_clock());
    let alone = Embedded::open(
        folder.path(),
        embedded::Options::default(),
        clock.clone(),
        &Registry::new(),
    );
    let alone = Rig { store: Arc::new(alone.unwrap()), clock: clock.clone() };
    let mut charges = hourly_rules(10).map(acme).to_vec();
    let (month, banned, struck) = (acme(monthly(100)), login(stranger(1)), login(stranger(2)));
    let on_route = Limit::new("route:a", "it", "requests", monthly(100));
    let on_route = charge(on_route, month.subject.clone());
    charges.extend([month.clone(), banned.clone(), struck.clone(), on_route]);
    for charge in &charges {
        alone.send(charge).await;
        clock.advance(SECOND);
        alone.send(charge).await;
    }
    alone.store.credit(&costing(5, &month)).await.unwrap();
    alone.settle(&banned, Settlement::Strike(3)).await;
    alone.settle(&struck, Settlement::Strike(2)).await;
    let key = record_key("acme", "pay");
    let Ok(Claim::Won(token)) = alone.store.claim(key, Fingerprint::of(["r"]), HOUR).await else {
        panic!()
    };
    alone.store.conclude(key, token, Conclusion::Completed("paid".into())).await.unwrap();
    alone.store.put_note("bans", note("k", "v")).await.unwrap();
    let (counters, mut ledger) = (alone.store.peek(&charges).await, alone.ledger().await);
    let record = alone.store.record(key).await;
    alone.store.close().await.unwrap();

    let server = RedisServer::start();
    let (redis, shared) = node(options(&server), &clock).await;
    let contents = Contents::read(folder.path(), clock.clone()).unwrap();
    let first = redis.import(&contents).await.unwrap();
    assert_eq!((first.added, first.skipped), (19, 0));
    assert_eq!(shared.store.peek(&charges).await, counters);
    assert_eq!(shared.ledger().await, ledger);
    assert_eq!(shared.store.record(key).await, record);
    assert_eq!(shared.store.notes("bans").await.unwrap(), [note("k", "v")]);

    let again = redis.import(&contents).await.unwrap();
    assert_eq!((again.added, again.skipped), (0, 19));
    assert_eq!(shared.ledger().await, ledger);

    // A fleet that has begun to count gets the folder's use on top of its own.
    let (redis, begun) = node(Options { prefix: "begun".into(), ..options(&server) }, &clock).await;
    begun.send(&costing(7, &month)).await;
    redis.import(&contents).await.unwrap();
    redis.import(&contents).await.unwrap();
    let row = ledger.iter_mut().find(|row| row.counter == month.limit.counter).unwrap();
    row.days.values_mut().for_each(|used| *used += 7);
    assert_eq!((begun.reading(&month).await.used, begun.ledger().await), (9, ledger));
}
