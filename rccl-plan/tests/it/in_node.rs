use rccl_plan::{Algorithm, Cluster, Collective, MAX_NODE_RANKS, Plan};

use crate::{claim, roots};

pub(crate) fn plans(
    algorithm: Algorithm,
    collective: Collective,
    ranks: usize,
    root: usize,
) -> Option<Vec<Plan>> {
    (0..ranks).map(|rank| algorithm.plan(collective, rank, ranks, root)).collect()
}

#[test]
fn every_algorithm_is_proved_on_1_to_64_ranks() {
    for ranks in 1..=MAX_NODE_RANKS {
        let cluster = Cluster::uniform(1, ranks);
        for collective in Collective::ALL {
            assert!(plans(Algorithm::OneShot, collective, ranks, 0).is_some());
            for algorithm in Algorithm::ALL {
                for root in roots(collective, ranks) {
                    let Some(plans) = plans(algorithm, collective, ranks, root) else { continue };
                    for in_place in [false, true] {
                        let proof = claim(&cluster, collective, root, in_place).verify(&plans);
                        assert_eq!(
                            proof.is_ok(),
                            !in_place || algorithm.allows_in_place(collective),
                            "{algorithm:?} {collective:?}, {ranks} ranks, root {root}: {proof:?}"
                        );
                    }
                }
            }
        }
    }
}
