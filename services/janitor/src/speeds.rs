//! The census of active hosts' speeds, from which the benchmark cap, the size classes and the quick hosts follow.

use std::collections::BTreeMap;

use muster_dispatch::facts::{Benchmarks, Census, quantile, size_bounds};
use muster_runtime::Pass;

use crate::{Chore, Janitor, roll::Roll};

impl Janitor {
    pub(crate) async fn measure_speeds(&self) -> Chore {
        let view = self.view().await?;
        let (mut benchmarks, mut by_app) = (Vec::new(), BTreeMap::<_, (Vec<f64>, Vec<f64>)>::new());
        let mut roll = Roll::default();
        while let Some(hosts) = roll.next(&self.store).await? {
            for host in self.store.active_samples(hosts).await? {
                benchmarks.push(host.flops);
                for standing in &host.standings {
                    let ((app, processor), Some(pace)) =
                        (view.rulebook.app_and_processor(standing.version_id), standing.pace.after(1))
                    else {
                        continue;
                    };
                    let (speeds, turnarounds) = by_app.entry(app).or_default();
                    speeds.push(
                        muster_dispatch::availability(&host.memo.0.room.clone().unwrap_or_default(), processor) / pace,
                    );
                    turnarounds.push(standing.turnaround.mean);
                }
            }
        }
        let mut census = Census { benchmarks: Benchmarks::of(benchmarks), ..Census::default() };
        for (app, (speeds, mut turnarounds)) in by_app {
            census.turnarounds.insert(app, quantile(&mut turnarounds, 1, 2));
            let classes = view.app(app).map_or(0, |app| app.settings.placement.size_classes);
            census.size_bounds.extend((classes > 1).then(|| (app, size_bounds(speeds, classes))));
        }
        self.store.set_census(&census).await?;
        Ok(Pass::Finished)
    }
}
