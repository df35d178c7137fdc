//! Lets a reconcile give up its worker while it waits for something that a user supplied, such as a script or a
//! webhook. However slow that is, the queue's other keys go on.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use tokio::sync::Notify;

/// Reconciles that wait beyond this many keep their workers, which bounds the memory that they hold.
const MAX_ASIDE: usize = 256;

tokio::task_local! {
    static SEAT: Arc<Seat>;
}

/// Awaits `wait`, and meanwhile lets the calling reconcile's queue start another key. Outside a queue, or if `wait` is
/// ready at once, it does nothing more than await.
pub async fn aside<T>(wait: impl Future<Output = T>) -> T {
    let mut wait = pin!(wait);
    if let Poll::Ready(answer) = futures::poll!(&mut wait) {
        return answer;
    }
    let _absence = SEAT.try_with(|seat| Absence::begin(seat.clone()));
    wait.await
}

/// The reconciles of one queue that have stepped aside.
#[derive(Default)]
pub(crate) struct Bench {
    count: AtomicUsize,
    pub joined: Notify,
}

impl Bench {
    pub fn len(&self) -> usize {
        self.count.load(SeqCst).min(MAX_ASIDE)
    }

    pub fn seat<F: Future>(self: &Arc<Self>, reconcile: F) -> impl Future<Output = F::Output> + use<F> {
        SEAT.scope(Arc::new(Seat { bench: self.clone(), waits: AtomicUsize::new(0) }), reconcile)
    }
}

/// One reconcile, which may wait for several things at once.
struct Seat {
    bench: Arc<Bench>,
    waits: AtomicUsize,
}

struct Absence(Arc<Seat>);

impl Absence {
    fn begin(seat: Arc<Seat>) -> Self {
        if seat.waits.fetch_add(1, SeqCst) == 0 {
            seat.bench.count.fetch_add(1, SeqCst);
            seat.bench.joined.notify_one();
        }
        Self(seat)
    }
}

impl Drop for Absence {
    fn drop(&mut self) {
        if self.0.waits.fetch_sub(1, SeqCst) == 1 {
            self.0.bench.count.fetch_sub(1, SeqCst);
        }
    }
}
