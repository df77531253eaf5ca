use rccl_plan::Algorithm::{OneShot, Pull, Ring, TwoShot};
use rccl_plan::Collective::{AllGather, AllReduce, AlltoAll, ReduceScatter};
use rccl_plan::{Algorithm, Cluster, Collective, Op, Place, Plan, Step, Strategy};

use crate::{across, claim, in_node};

type Damage = fn(&mut [Plan]);

fn first(plan: &mut Plan, op: Op) -> &mut Step {
    plan.steps.iter_mut().find(|step| step.op == op).unwrap()
}

fn check(
    cluster: &Cluster,
    collective: Collective,
    mut plans: Vec<Plan>,
    damage: Damage,
    flaw: &str,
) {
    let claim = claim(cluster, collective, 0, false);
    assert_eq!(claim.verify(&plans), Ok(()));
    damage(&mut plans);
    let found = claim.verify(&plans).expect_err(flaw).to_string();
    assert!(found.contains(flaw), "{found}, not {flaw}");
}

#[test]
fn each_kind_of_flaw_in_a_node_is_found() {
    #[rustfmt::skip]
    let cases: [(Algorithm, Collective, Damage, &str); 14] = [
        (OneShot, AllReduce, |p| first(&mut p[1], Op::Reduce).sources.swap(1, 2),
            "is Reduce(rank0[0], rank2[0], rank1[0]), not Reduce(rank0[0], rank1[0], rank2[0])"),
        (OneShot, AllReduce, |p| first(&mut p[1], Op::Reduce).op = Op::Partial, "is Partial("),
        (OneShot, AllGather, |p| drop(p[2].steps.pop()), "is unwritten"),
        (TwoShot, AllReduce, |p| p[0].steps[0].chunk = 0, "the length of another shard"),
        (TwoShot, AllReduce, |p| p[0].steps[0].targets = p[2].steps[1].targets.clone(), "at the same time"),
        // Two stages share a cell, which only a call of several tiles would show.
        (Ring, AllGather, |p| p[0].steps[1].targets[0] = p[0].steps[0].targets[0], "at the same time"),
        (OneShot, AllGather, |p| p[0].steps[1].targets = p[0].steps[2].targets.clone(), "at the same time"),
        (TwoShot, AllReduce, |p| p[0].steps[3].stage = 1, "not written in the round before"),
        (OneShot, AllReduce, |p| p[0].steps[1].targets.push(Place::Cell { rank: 0, index: 0 }), "another call"),
        (Pull, ReduceScatter, |p| p[0].steps[0].stage = 0, "another call"),
        (Pull, ReduceScatter, |p| p.iter_mut().for_each(|plan| plan.stages = 2), "another call"),
        (OneShot, AllReduce, |p| p[1].stages += 1, "its shape differs"),
        (TwoShot, AllReduce, |p| p[0].steps[3].targets.insert(0, Place::Cell { rank: 0, index: 0 }), "not its first target"),
        (OneShot, AlltoAll, |p| p.iter_mut().for_each(|plan| plan.cells -= 1), "no real place"),
    ];
    for (algorithm, collective, damage, flaw) in cases {
        let plans = in_node::plans(algorithm, collective, 3, 0).unwrap();
        check(&Cluster::uniform(1, 3), collective, plans, damage, flaw);
    }
}

#[test]
fn each_kind_of_flaw_between_nodes_is_found() {
    #[rustfmt::skip]
    let cases: [(Damage, &str); 9] = [
        (|p| first(&mut p[0], Op::Merge).sources.swap(0, 1), "is Finish(Merge(Partial(rank2[0]"),
        (|p| first(&mut p[0], Op::Finish).op = Op::Merge, "do not suit its operation"),
        (|p| first(&mut p[2], Op::Partial).targets.retain(|to| *to != Place::Link { peer: 0 }), "for ever"),
        (|p| first(&mut p[0], Op::Partial).chunk = 1, "the length of another shard"),
        (|p| first(&mut p[0], Op::Merge).stage = 1, "before it has greeted"),
        (|p| first(&mut p[0], Op::Finish).sources[0] = Place::Output { rank: 0, chunk: 0 }, "a bias"),
        (|p| p[0].greeting.peers.clear(), "greets in its own way"),
        (|p| p.iter_mut().for_each(|plan| plan.message_tiles = 0), "a message is too long"),
        (|p| p[0].steps[0].targets = vec![Place::Link { peer: 2 }; Plan::PAGE_WORDS], "a page is too long"),
    ];
    let cluster = Cluster::uniform(4, 2);
    for (damage, flaw) in cases {
        let plans = across::plans(Strategy::Doubling, &cluster, AllReduce, 0).unwrap();
        check(&cluster, AllReduce, plans, damage, flaw);
    }
}
