//! What a ledger does with a log that was cut or damaged, and with an index that cannot be trusted.

use jobledger::{contract::Phase, ledger::Strays};

use super::fold::Fold;
use super::*;

/// sled takes a file of up to 8 bytes for a missing one, and opens all the same.
const BAD_SETTINGS: &str = "nonsense of some length";

/// A closed ledger that has an index, with the jobs `j` at revision 201 and `other`.
fn indexed() -> Site {
    let desk = Desk::with_job();
    desk.create("other", json!({"capability": "label"})).unwrap();
    desk.lengthen("j", 200);
    let site = desk.close();
    assert!(site.path("index/db/db").exists());
    site
}

/// Checks the answers, writes, and checks what that leaves for the next process.
fn assert_sound(desk: Desk) {
    Fold::of(&desk.ledger).check(&desk.ledger, 200);
    desk.lengthen("other", 20);
    let desk = desk.reopen();
    Fold::of(&desk.ledger).check(&desk.ledger, 200);
}

/// The same after a question that the index's front cannot answer.
fn assert_sound_in_sled(desk: Desk) {
    refused(desk.ledger.job(&id("never asked for")), Code::UnknownJob);
    assert_sound(desk);
}

fn rewrite(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Where the line of the event at `position` starts.
fn offset_of(log: &[u8], position: usize) -> usize {
    log.split_inclusive(|byte| *byte == b'\n').take(position - 1).map(<[u8]>::len).sum()
}

#[test]
fn an_incomplete_commit_is_left_out_whole_then_set_aside_and_kept() {
    let desk = Desk::with_job();
    desk.commit(counting("j", 1, 2, 1)).unwrap();
    let mut site = desk.close();
    let log = fs::read(site.segment()).unwrap();
    let (start, second) = (offset_of(&log, 3), offset_of(&log, 4));
    let mut holed = log.clone();
    holed[start + 20..start + 60].fill(0);
    let mut unwritten = log.clone();
    unwritten[start..second + 60].fill(b'\t');
    let cuts = [start + 1, second, second + 99, log.len() - 1].map(|end| &log[..end]);
    let torn_logs = cuts.into_iter().chain([&holed[..], &unwritten]);
    for (torn, padding) in torn_logs.flat_map(|torn| [(torn, &b""[..]), (torn, &[b'\t'; 600])]) {
        // Nobody acknowledged that commit, so nothing else knows of it.
        site.delete_index();
        fs::remove_file(site.path("acknowledged")).unwrap();
        fs::write(site.segment(), [torn, padding].concat()).unwrap();
        let desk = site.open();
        assert_eq!(desk.status("j").contract_revision, 1);
        assert_eq!(desk.ledger.verify().unwrap().incomplete_bytes as usize, torn.len() - start);
        assert_eq!(
            fs::read(desk.site.segment()).unwrap(),
            [torn, padding].concat(),
            "reading changes nothing"
        );

        assert_eq!(desk.act("j", Action::Cancel).unwrap().position, 3);
        let mut files = files_in(&desk.site.path("log")).into_iter();
        assert!(files.any(|file| fs::read(file).unwrap() == torn[start..]));
        let desk = desk.reopen();
        assert_eq!(
            (desk.status("j").phase, desk.ledger.verify().unwrap().incomplete_bytes),
            (Phase::Cancelled, 0)
        );
        site = desk.close();
    }
}

#[test]
fn a_busy_writer_pads_the_log_and_others_write_into_the_padding() {
    let desk = Desk::with_job();
    let is_padded = |site: &Site| fs::read(site.segment()).unwrap().ends_with(b"\t");
    assert!(!is_padded(&desk.site));
    (1..40).for_each(|revision| drop(desk.commit(counting("j", revision, 1, 1)).unwrap()));
    assert!(is_padded(&desk.site));

    let (other, length) = (desk.site.handle(), fs::metadata(desk.site.segment()).unwrap().len());
    other.commit(commit_by("bo", counting("j", 40, 1, 1))).unwrap();
    assert_eq!(other.verify().unwrap().incomplete_bytes, 0);
    drop(other);
    assert_eq!(fs::metadata(desk.site.segment()).unwrap().len(), length);
    assert_eq!(desk.status("j").contract_revision, 41);

    let site = desk.close();
    assert!(!is_padded(&site));
    assert_eq!(site.open().status("j").contract_revision, 41);
}

#[test]
fn closing_takes_only_tabs_from_a_log_that_was_restored_or_added_to_meanwhile() {
    for is_restored in [true, false] {
        let desk = Desk::with_job();
        (1..40).for_each(|revision| drop(desk.commit(counting("j", revision, 1, 1)).unwrap()));
        let segment = desk.site.segment();
        let theirs = [&fs::read(&segment).unwrap()[..], b"theirs\n"].concat();
        if is_restored {
            // After an erasure, the handle has the file open only for reading.
            desk.act("j", Action::Cancel).unwrap();
            desk.ledger.erase(&actor("aiko"), &id("j"), "asked to", Strays::Keep).unwrap();
            desk.status("j");
            fs::rename(&segment, desk.site.path("aside")).unwrap();
        }
        fs::write(&segment, &theirs).unwrap();
        let _site = desk.close();
        assert!(fs::read(&segment).unwrap() == theirs, "restored: {is_restored}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_log_opens_where_the_file_system_counts_no_links() {
    let site = Desk::with_job().close();
    let file = fs::File::open(site.segment()).unwrap();
    fs::remove_file(site.segment()).unwrap();
    let unlinked = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    std::os::unix::fs::symlink(unlinked, site.segment()).unwrap();
    assert_eq!(site.open().status("j").contract_revision, 1);
}

#[tokio::test]
async fn a_writer_that_lost_its_lock_refuses_no_later_commit_from_memory() {
    let site = Desk::with_job().close();
    let (options, stall) = (site.options(), Arc::new(std::sync::Barrier::new(2)));
    let (clock, stalled, once) = (options.clock.clone(), stall.clone(), std::sync::Once::new());
    let clock = Arc::new(move || {
        once.call_once(|| _ = (stalled.wait(), stalled.wait()));
        clock()
    });
    let ledger = Ledger::open_with(&site.location, Options { clock, ..options }).unwrap();
    let conflicting = ledger.submit(commit_by("cy", counting("j", 7, 1, 1)));
    stall.wait();
    // PostgreSQL likewise takes the lock from a writer that stalls.
    fs::rename(site.path("lock"), site.path("aside")).unwrap();
    let other = site.open();
    other.create("k", json!({"capability": "label"})).unwrap();
    fs::rename(other.site.path("aside"), other.site.path("lock")).unwrap();
    let late = ledger.submit(commit_by("cy", counting("k", 1, 1, 1)));
    stall.wait();
    refused(conflicting.await, Code::RevisionConflict);
    late.await.unwrap();
}

#[test]
fn damage_before_the_last_commit_stops_reads_and_writes_and_is_never_set_aside() {
    let damages: [fn(&mut Vec<u8>, usize, usize); 4] = [
        |log, start, _| log[start..start + 60].fill(b'\t'),
        |log, start, _| log[start + 20..start + 60].fill(0),
        |log, start, end| drop(log.drain(start..end)),
        |log, start, end| log[start..end].reverse(),
    ];
    for damage in damages {
        let desk = Desk::with_job();
        desk.start("j");
        let site = desk.close();
        site.delete_index();
        rewrite(&site.segment(), |log| {
            let (start, end) = (offset_of(log, 3), offset_of(log, 4));
            damage(log, start, end);
        });
        let (damaged, desk) = (fs::read(site.segment()).unwrap(), site.open());
        assert_eq!(refused(desk.ledger.job(&id("j")), Code::Damaged).field("position"), Some(&json!(3)));
        refused(desk.act("j", Action::Cancel), Code::Damaged);
        assert_eq!(fs::read(desk.site.segment()).unwrap(), damaged);
    }
}

#[test]
fn damage_behind_the_index_is_found_by_the_query_that_reads_it() {
    let site = indexed();
    rewrite(&site.segment(), |log| {
        let within_reason = offset_of(log, 10) + 500;
        log[within_reason] = b'y';
    });
    let past = site.handle().job_at(&id("j"), jobledger::ledger::At::Revision(20));
    assert_eq!(refused(past, Code::Damaged).field("position"), Some(&json!(10)));
}

#[test]
fn a_missing_index_is_rebuilt() {
    let site = indexed();
    site.delete_index();
    assert_sound(site.open());
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let damages: [fn(&mut Vec<u8>, usize); 6] = [
        |bytes, _| bytes.clear(),
        |bytes, _| bytes.fill(0xa5),
        |bytes, used| bytes.truncate(used / 2),
        |bytes, used| bytes[used / 3] ^= 0xff,
        |bytes, used| bytes[used - 9] ^= 0xff,
        |bytes, _| bytes[0] ^= 0xff,
    ];
    for (index, damage) in damages.into_iter().chain(damages).enumerate() {
        let site = indexed();
        // Opening it again makes sled write a snapshot, after which it notices damage only as it reads.
        if index % 2 == 1 {
            refused(site.handle().job(&id("absent")), Code::UnknownJob);
        }
        if index >= damages.len() {
            fs::remove_file(site.path("index/db/front")).unwrap();
        }
        rewrite(&site.path("index/db/db"), |bytes| {
            let used = bytes.iter().rposition(|byte| ![0, 1].contains(byte)).unwrap();
            damage(bytes, used);
        });
        assert_sound_in_sled(site.open());
    }
}

#[test]
fn an_index_that_sled_will_not_open_is_rebuilt() {
    for (file, bytes) in [("snap.0000000000000001.generating", ""), ("conf", BAD_SETTINGS)] {
        let site = indexed();
        fs::write(site.path("index/db").join(file), bytes).unwrap();
        assert!(site.handle().verify().unwrap().index);
        assert_sound_in_sled(site.open());
    }
}

/// Creates enough jobs that they do not fit in the index's front, and closes the ledger.
fn overflow_front(desk: Desk, name: &str) -> Site {
    let contract = json!({"capability": "x".repeat(10_000)});
    desk.commit((0..30).map(|n| Command::create(&id(&format!("{name}-{n}")), contract.clone(), "new")))
        .unwrap();
    desk.close()
}

#[test]
fn a_job_in_recent_use_is_read_and_changed_without_sled() {
    let site = overflow_front(indexed().open(), "crowd");
    let desk = site.open();
    desk.status("j");
    let site = desk.close();
    let sled_bytes = fs::read(site.path("index/db/db")).unwrap();
    fs::remove_file(site.path("index/db/db")).unwrap();
    let mut desk = site.open();
    for _ in 0..3 {
        desk.lengthen("j", 20);
        desk = desk.reopen();
    }
    assert_eq!(desk.status("j").contract_revision, 261);
    let site = desk.close();
    assert!(!site.path("index/db/db").exists());
    fs::write(site.path("index/db/db"), sled_bytes).unwrap();
    assert!(site.handle().verify().unwrap().index);
    assert_sound_in_sled(site.open());
}

#[test]
fn a_torn_front_is_passed_over() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[99] ^= 1];
    for damage in damages {
        let desk = indexed().open();
        desk.lengthen("j", 20);
        let site = desk.close();
        rewrite(&site.path("index/db/front"), damage);
        assert!(site.handle().verify().unwrap().index);
        assert_sound(site.open());
    }
}

#[test]
fn a_front_and_a_sled_from_different_times_are_never_read_together() {
    for stale in ["front", "db"] {
        let site = indexed();
        let path = site.path("index/db").join(stale);
        let old = fs::read(&path).unwrap();
        let desk = site.open();
        desk.lengthen("j", 20);
        let site = overflow_front(desk, "crowd");
        fs::write(&path, old).unwrap();
        assert!(site.handle().verify().unwrap().index);
        assert_sound_in_sled(site.open());
    }
}

#[test]
fn a_forged_front_is_found_even_if_sled_will_not_open() {
    for breaks_sled in [false, true] {
        let site = indexed();
        rewrite(&site.path("index/db/front"), |bytes| {
            bytes.truncate(bytes.len() - 4);
            let at = bytes.windows(5).rposition(|word| word == b"label").unwrap();
            bytes[at] = b'b';
            bytes.extend(crc32fast::hash(bytes).to_le_bytes());
        });
        if breaks_sled {
            fs::write(site.path("index/db/conf"), BAD_SETTINGS).unwrap();
        }
        refused(site.handle().verify(), Code::Damaged);
    }
}

#[test]
fn a_rebuild_that_fails_is_begun_again_and_leaves_nothing_out() {
    let site = overflow_front(indexed().open(), "crowd");
    fs::write(site.path("index/db/conf"), BAD_SETTINGS).unwrap();
    let log = fs::read(site.segment()).unwrap();
    let desk = site.open();
    rewrite(&desk.site.segment(), |bytes| bytes[offset_of(&log, 100) + 20] ^= 1);
    refused(desk.ledger.job(&id("never asked for")), Code::Damaged);
    fs::write(desk.site.segment(), log).unwrap();
    assert_sound_in_sled(desk);
}

#[test]
fn an_update_that_finds_sled_broken_rebuilds_it() {
    let site = indexed();
    let desk = site.open();
    let early: Vec<_> = (0..30).map(|n| format!("early-{n}")).collect();
    early.iter().for_each(|job| _ = desk.create(job, json!({"capability": "label"})).unwrap());
    let site = desk.close();
    fs::write(site.path("index/db/conf"), BAD_SETTINGS).unwrap();
    let desk = site.open();
    for job in &early {
        desk.edit(job, "materializer", Edit::set("/capability", "x".repeat(10_000))).unwrap();
    }
    let site = desk.close();
    assert_ne!(fs::read(site.path("index/db/conf")).unwrap(), BAD_SETTINGS.as_bytes());
    assert_sound_in_sled(site.open());
}

#[test]
fn the_index_may_be_deleted_while_in_use() {
    let desk = indexed().open();
    desk.lengthen("j", 20);
    desk.site.delete_index();
    assert_sound(desk);
}

#[test]
fn the_index_may_be_deleted_just_before_a_large_record_is_written_to_it() {
    let desk = indexed().open();
    desk.status("j");
    desk.site.delete_index();
    // Many small changes make a record that sled keeps in a file of its own.
    for revision in 1..=20 {
        let filler = Edit::set(format!("/audit/{revision}"), "x".repeat(15_000));
        let create = Command::create(&id("wide"), json!({"capability": "any"}), "new").with_key("once");
        let append = Command::append(&id("wide"), "runner", revision, filler, "more");
        desk.ledger.commit(commit_by("ben", vec![create, append])).unwrap();
    }
    let desk = desk.reopen();
    assert_eq!(desk.status("wide").contract_revision, 21);
    assert_sound(desk);
}

#[test]
fn the_index_may_be_deleted_after_one_handle_has_leaned_on_anothers_update() {
    let site = indexed();
    let send = |ledger: &Ledger, commands: Vec<Command>| ledger.commit(commit_by("ben", commands)).unwrap();
    let early = site.handle();
    early.job(&id("j")).unwrap();
    send(&site.handle(), counting("other", 1, 200, 1500));
    let desk = site.open();
    desk.status("other");
    // The early handle has much to save, and that takes in one change more than the late handle has seen.
    send(&early, counting("j", 201, 1, 1));
    drop(early);
    // The late handle finds that change in the index already, so it is not among the ones that it must save.
    assert_eq!(desk.status("j").contract_revision, 202);
    // Asking for the index makes the late handle close it.
    desk.site.handle().position().unwrap();
    desk.site.delete_index();
    desk.lengthen("other", 200);
    let desk = desk.reopen();
    assert_eq!(desk.status("j").contract_revision, 202);
    assert_sound(desk);
}

#[test]
fn a_log_that_falls_short_of_the_index_is_an_error_until_the_loss_is_accepted() {
    for forgets_last_acknowledged in [false, true] {
        let site = indexed();
        rewrite(&site.segment(), |log| log.truncate(offset_of(log, 4)));
        if forgets_last_acknowledged {
            fs::remove_file(site.path("acknowledged")).unwrap();
        }
        let desk = site.open();
        refused(desk.ledger.job(&id("j")), Code::LostEvents);
        refused(desk.act("j", Action::Cancel), Code::LostEvents);
        desk.site.delete_index();
        if !forgets_last_acknowledged {
            refused(desk.ledger.job(&id("j")), Code::LostEvents);
            fs::remove_file(desk.site.path("acknowledged")).unwrap();
        }
        assert_eq!(desk.status("j").contract_revision, 1);
    }
}

#[test]
fn a_proof_that_lies_in_the_index_counts_and_is_moved_out_at_the_first_read() {
    for is_read_first in [false, true] {
        let site = indexed();
        fs::rename(site.path("acknowledged"), site.path("index/acknowledged")).unwrap();
        if is_read_first {
            site.handle().position().unwrap();
            site.delete_index();
        } else {
            fs::remove_dir_all(site.path("index/db")).unwrap();
        }
        rewrite(&site.segment(), |log| log.truncate(offset_of(log, 4)));
        refused(site.handle().verify(), Code::LostEvents);
        refused(site.handle().position(), Code::LostEvents);
    }
}

#[test]
fn even_one_lost_or_replaced_commit_is_noticed() {
    let desk = Desk::with_job();
    let backup = fs::read(desk.site.segment()).unwrap();
    desk.act("j", Action::Cancel).unwrap();
    let site = desk.close();
    fs::write(site.segment(), backup).unwrap();
    assert_eq!(refused(site.handle().position(), Code::LostEvents).field("position"), Some(&json!(3)));

    let elsewhere = Desk::with_job();
    elsewhere.start("j");
    fs::copy(elsewhere.site.segment(), site.segment()).unwrap();
    refused(site.handle().position(), Code::LostEvents);
}

#[tokio::test]
async fn a_lone_caller_never_waits_for_the_index_on_its_own_thread() {
    let site = indexed();
    let ledger = site.handle();
    ledger.job(&id("j")).unwrap();
    let index = std::fs::File::open(site.path("index/lock")).unwrap();
    index.lock().unwrap();
    let release = async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        index.unlock().unwrap();
    };
    tokio::join!(ledger.commit_async(commit_by("cy", counting("other", 1, 1, 1))), release).0.unwrap();
}
