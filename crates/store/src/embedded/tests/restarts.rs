use weir_limits::{Ceiling, Rule, State};

use super::*;
use crate::embedded::{Contents, SavedBan};
use crate::{Charge, Claim, Progress, RETENTION, Settlement, Verdict};

#[tokio::test]
async fn an_orderly_stop_loses_nothing_but_slots() {
    let site = Site::new();
    let (rig, slot) = (&site.rig, acme(Rule::Concurrency(1)));
    let (banned, struck) = (login(stranger(1)), login(stranger(2)));
    let rules = hourly_rules(10).map(acme);
    rig.passing(3, &rules.each_ref()).await;
    rig.send(&slot).await;
    rig.settle(&costing(3, &banned), Settlement::Strike(3)).await;
    rig.settle(&costing(2, &struck), Settlement::Strike(2)).await;
    rig.store.put_note("ban", note("x", "text")).await.unwrap();
    rig.complete(record_key("acme", "pay"), &"paid".into()).await;
    let ledger = rig.ledger().await;

    let site = site.restart().await.restart().await;
    let rig = &site.rig;
    assert_eq!(rig.ledger().await, ledger);
    for one in &rules {
        assert_eq!(rig.passing(10, &[one]).await, 7, "{:?}", one.limit.rule);
    }
    assert_eq!(rig.passing(2, &[&slot]).await, 1);
    rig.settle(&struck, Settlement::Strike(1)).await;
    for attempt in [banned, struck] {
        assert_eq!(rig.send(&attempt).await.verdict, Verdict::BannedUntil(time(START) + DAY));
    }
    assert_eq!(rig.store.notes("ban").await, Ok(vec![note("x", "text")]));
    let paid = Progress::Completed("paid".into());
    assert_eq!(rig.progress(record_key("acme", "pay")).await, Some(paid));
}

#[tokio::test]
async fn quotas_and_bans_are_saved_unasked() {
    let (site, one, attempt) = (Site::new(), acme(monthly(10)), login(stranger(1)));
    site.rig.settle(&costing(3, &attempt), Settlement::Strike(3)).await;
    site.rig.send(&one).await;
    eventually(async || {
        let Site { rig, folder: _kept, .. } = &site.after_crash();
        let is_banned = matches!(rig.peek(&attempt).await.verdict, Verdict::BannedUntil(_));
        is_banned && rig.reading(&one).await.used == 1
    })
    .await;
}

#[tokio::test]
async fn credits_and_resets_are_saved_before_they_return() {
    let (site, one) = (Site::new(), acme(monthly(10)));
    site.rig.store.credit(&costing(5, &one)).await.unwrap();
    assert_eq!(site.after_crash().rig.reading(&one).await.limit, 15);
    for one in hourly_rules(10).map(acme) {
        site.rig.send(&one).await;
        site.save().unwrap();
        site.rig.store.reset(&one).await.unwrap();
        assert_eq!(site.after_crash().rig.reading(&one).await.used, 0, "{:?}", one.limit.rule);
    }
}

#[tokio::test]
async fn a_crash_leaves_running_claims_unknown() {
    let (site, key) = (Site::new(), record_key("acme", "pay"));
    site.rig.win(key).await;
    site.rig.clock.advance(DAY);
    let Claim::Taken(record) = site.after_crash().rig.claim(key).await else { panic!("lost") };
    assert_eq!((record.progress, record.expires_at), (Progress::Unknown, time(START) + DAY + HOUR));
}

#[tokio::test]
async fn what_was_forgotten_stays_forgotten() {
    let (site, attempt) = (Site::new(), login(stranger(1)));
    site.rig.settle(&costing(3, &attempt), Settlement::Strike(3)).await;
    site.save().unwrap();
    site.rig.store.reset(&attempt).await.unwrap();
    site.embedded.memory.sweep();
    assert_eq!(site.restart().await.rig.passing(4, &[&attempt]).await, 3);
}

/// Whenever it saves, sweeps and restarts, the disk gives the answers of a store that does none.
#[tokio::test]
async fn saving_changes_no_answer() {
    let (mut site, mut random) = (Site::new(), fastrand::Rng::with_seed(2));
    let clock = site.rig.clock.clone();
    let model =
        Rig { store: Arc::new(Embedded::in_memory(Options::default(), clock.clone())), clock };
    let rules = [&hourly_rules(50)[..], &[monthly(900), rolling(90, 9 * DAY, Ceiling::Unlimited)]];
    let (rules, mut unsettled) = (rules.concat(), Vec::new());
    for _ in 0..3000 {
        let one = charge(limit(rules[random.usize(..8)]), consumer(["a", "b"][random.usize(..2)]));
        let one = costing(random.u64(..30), &one);
        let (rig, both) = (&site.rig, [&site.rig, &model]);
        match random.u8(..100) {
            0..50 => {
                let outcome = rig.send(&one).await;
                assert_eq!(outcome, model.send(&one).await);
                unsettled.extend(outcome.receipt.map(|receipt| (one, receipt)));
            }
            50..75 if !unsettled.is_empty() => {
                let (one, receipt): (Charge, _) = unsettled.pop().unwrap();
                let settlement = Settlement::Refund(random.u64(..=one.cost));
                both.iter().for_each(|rig| rig.store.settle(&one, &receipt, settlement));
            }
            75..77 => assert_eq!(rig.store.reset(&one).await, model.store.reset(&one).await),
            77..85 => rig.clock.advance(MINUTE * random.u32(..1000)),
            85..90 => drop(site.embedded.memory.sweep()),
            90 => site = site.restart().await,
            _ => site.save().unwrap(),
        }
    }
    assert_eq!(site.rig.ledger().await, model.ledger().await);
    site.save().unwrap();
    assert_eq!(site.after_crash().rig.ledger().await, model.ledger().await);
}

#[tokio::test]
async fn the_journal_grows_with_change_and_is_rewritten() {
    let site = Site::new();
    let size = || site.number("SELECT coalesce(sum(length(page)), 0) FROM journal");
    let idle: Vec<_> = (0..1000).map(|it| charge(limit(monthly(9)), stranger(it))).collect();
    site.rig.store.decide(&idle).await;
    site.save().unwrap();
    let before = size();
    site.rig.send(&acme(monthly(9))).await;
    site.save().unwrap();
    assert!((1..200).contains(&(size() - before)));

    // Each save of this consumer takes 200 kB.
    let busy = charge(limit(monthly(999)), consumer(&"x".repeat(200_000)));
    for _ in 0..60 {
        site.rig.send(&busy).await;
        site.save().unwrap();
    }
    assert!(size() < 8_000_000, "{}", size());
    let crashed = site.after_crash();
    assert_eq!(crashed.rig.reading(&busy).await.used, 60);
    let outcomes = crashed.rig.store.peek(&idle).await.unwrap().outcomes;
    assert!(outcomes.iter().all(|outcome| outcome.reading.used == 1));
}

#[tokio::test]
async fn a_closed_day_counts_once_on_its_way_to_the_ledger() {
    let site = Site::new();
    for days in 1..=4 {
        site.rig.send(&acme(monthly(days + 9))).await;
        let in_memory = site.rig.ledger().await;
        assert_eq!((in_memory[0].used(), in_memory[0].included), (days, days + 9));
        site.saver().counts().unwrap().save(&site.embedded.memory, 0..0).unwrap();
        assert_eq!(site.after_crash().rig.ledger().await, in_memory);
        site.rig.clock.advance(DAY);
    }
    site.save().unwrap();
    assert_eq!(site.number("SELECT count(*) FROM inbox"), 0);
    assert_eq!(site.rig.ledger().await[0].used(), 4);
}

#[tokio::test]
async fn what_has_expired_is_pruned() {
    let site = Site::new();
    site.rig.send(&acme(monthly(9))).await;
    site.rig.complete(record_key("acme", "pay"), &"paid".into()).await;
    site.rig.store.put_note("ban", note("x", "text")).await.unwrap();
    site.rig.go_to("2027-04-01T00:00:00Z");
    eventually(async || site.number("SELECT count(*) FROM ledger") == 1).await;
    eventually(async || site.embedded.memory.sweep() == 0).await;

    site.rig.clock.advance(RETENTION);
    eventually(async || site.number("SELECT count(*) FROM ledger") == 0).await;
    let sql = "SELECT (SELECT count(*) FROM records) + (SELECT count(*) FROM notes)
               + (SELECT count(*) - 1 + sum(bytes) FROM totals)";
    let rows =
        async || site.embedded.desk.ask(|it, _| crate::embedded::sql::value(it, sql, [])).await;
    eventually(async || rows().await == Ok(0)).await;
}

#[tokio::test]
async fn a_backup_of_a_running_store_can_be_restored() {
    let (site, backup, key) = (Site::new(), TempDir::new().unwrap(), record_key("acme", "pay"));
    site.rig.send(&acme(monthly(9))).await;
    site.rig.complete(key, &"paid".into()).await;
    site.save().unwrap();
    for name in ["counts.db", "records.db"] {
        let source = rusqlite::Connection::open(site.folder.path().join(name)).unwrap();
        source.execute("VACUUM INTO ?", [backup.path().join(name).to_str()]).unwrap();
    }
    let restored = Site::open(backup, Options::default(), site.rig.clock.clone());
    assert_eq!(restored.rig.ledger().await, site.rig.ledger().await);
    assert_eq!(restored.rig.progress(key).await, Some(Progress::Completed("paid".into())));
    assert_eq!(restored.number("SELECT journal_mode = 'wal' FROM pragma_journal_mode"), 1);
}

#[tokio::test]
async fn a_closed_folder_is_read_out_whole() {
    let (site, attempt, one) = (Site::new(), login(stranger(1)), acme(monthly(9)));
    let (rig, key) = (&site.rig, record_key("acme", "pay"));
    rig.send(&one).await;
    rig.clock.advance(DAY - HOUR);
    rig.send(&one).await;
    rig.settle(&costing(3, &attempt), Settlement::Strike(3)).await;
    rig.store.put_note("ban", note("x", "text")).await.unwrap();
    rig.win(key).await;
    let (ledger, now) = (rig.ledger().await, rig.clock.now());
    let read = |folder: &Path| Contents::read(folder, rig.clock.clone());
    assert!(read(site.folder.path()).unwrap_err().to_string().contains("another gateway"));
    assert!(read(&site.folder.path().join("typo")).unwrap_err().to_string().contains("no state"));
    rig.store.close().await.unwrap();

    let contents = read(site.folder.path()).unwrap();
    let quota = contents.counters.iter().find(|it| it.counter == one.limit.counter).unwrap();
    assert!(matches!(&quota.state, State::Period(period) if period.used == 2));
    assert_eq!((contents.counters.len(), contents.strikes[0].expires_at), (2, now + HOUR));
    let (counter, subject) = (attempt.limit.counter, attempt.subject.id);
    assert_eq!(
        contents.bans,
        [SavedBan { counter, scope: attempt.limit.scope_id, subject, until: now + DAY }]
    );
    assert_eq!(contents.usage, ledger);
    assert_eq!(contents.notes, [("ban".to_owned(), note("x", "text"))]);
    assert_eq!((contents.records[0].0, &contents.records[0].1.progress), (key, &Progress::Unknown));
}

/// Renaming a field is harmless, but any other change to a stored type needs a new format version.
#[tokio::test]
async fn format_1_stays_as_it_is() {
    let site = Site::new();
    let journal = || {
        let sql = "SELECT hex(page) FROM journal ORDER BY number DESC";
        crate::embedded::sql::value::<String>(&site.saver().counts().unwrap().database, sql, [])
    };
    let mut pages = Vec::new();
    for one in hourly_rules(10).map(acme) {
        site.rig.send(&one).await;
        site.save().unwrap();
        pages.push(journal().unwrap());
    }
    let open = site.embedded.memory.tallies(&crate::UsageQuery {
        account: None,
        during: weir_limits::Period { start: time(START) + DAY, end: time(START) + 2 * DAY },
    });
    pages.push(hex::encode(crate::embedded::codec::encode(&open[0])));
    assert_eq!(
        crate::Fingerprint::of(&pages).to_string(),
        "b0d2f950f952535baf339871",
        "{pages:#?}"
    );
}
