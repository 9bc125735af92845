//! Polls a future again at once if it woke itself.
//!
//! A connection does that for every request with a body. Tokio would take it for a yield and wake another
//! thread, so that even one client would be passed back and forth between two.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, other tasks get their turn.
const POLLS_MAX: usize = 3;
const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

pub(super) async fn repolling<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let alarm = Arc::new(Alarm::default());
    let waker = Waker::from(alarm.clone());
    poll_fn(|task| {
        alarm.task.register(task.waker());
        for _ in 0..POLLS_MAX {
            alarm.state.swap(POLLING, SeqCst);
            let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_ready() || alarm.state.swap(IDLE, SeqCst) != WOKEN {
                return polled;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == IDLE {
            self.task.wake();
        }
    }
}
