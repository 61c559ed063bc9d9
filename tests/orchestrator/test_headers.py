"""A pasted header means what it meant to sbatch."""

import re
import subprocess

import pytest
from driving import SITE, until

from campaign import InputError
from campaign.slurm import resources, site


def test_a_header_from_a_web_page_is_understood():
    found = site.parse(
        "mine",
        '#!/bin/bash\r\n#SBATCH -p gpu -c4  # cores\r\n#SBATCH --time 1:00:00 --exclusive\r\n#SBATCH -J "my job"\r\n'
        "##SBATCH --mem=1\r\n#SLURM settings end here\r\nmodule\xa0load cuda\r\n#SBATCH --mem=2\r\n",
    )
    assert found.options == {"partition": "gpu", "cpus-per-task": "4", "time": "1:00:00", "exclusive": ""}
    assert "\nmodule load cuda\n" in "\n".join(found.setup)
    assert found.notes == ["mine, line 8: as in sbatch, a directive after a command is ignored."]


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("--part=gpu --acco mine", {"partition": "gpu", "account": "mine"}),
        ("--cpus-per-t=2 --tasks-per-node=1", {"cpus-per-task": "2", "ntasks-per-node": "1"}),
        ("-HO -t5", {"hold": "", "overcommit": "", "time": "5"}),
        ("--out=x --job-n y -e z --arr=1-3", {}),
        ("--mail-type=begin\n--mail-type=end", {"mail-type": "begin,end"}),
        ("-t 5\n--time=9", {"time": "9"}),
        ("--requeue\n--no-requeue", {"no-requeue": ""}),
        ("--time=UNLIMITED", {"time": "0"}),
        ('-C "a100|h100"', {"constraint": "a100|h100"}),
    ],
)
def test_every_spelling_gives_the_long_name(lines, options):
    assert site.parse("mine", re.sub("(?m)^", "#SBATCH ", lines)).options == options


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#SBATCH --cluster=far", "--clusters is not supported"),
        ("#SBATCH -Mfar", "--clusters is not supported"),
        ("#SBATCH --cpus=2", "could be --cpus-per-gpu or --cpus-per-task"),
        ("#SBATCH --wrap='python x.py'", "--wrap gives a job its work"),
        ("#SBATCH -t 5\n#SBATCH hetjob", "line 2: a heterogeneous job"),
        ("#SBATCH -t 5\n  #SBATCH -p gpu", "line 2: sbatch ignores an indented directive"),
        ("#PBS -l walltime=1:00:00", "Write it as #SBATCH"),
        ("#!/bin/tcsh\nmodule load cuda", "not /bin/tcsh"),
        ("#!/bin/bash\n#CAMPAIGN --max-job=5", "line 2: unknown setting --max-job.*'max-jobs'"),
        ("if true; then\nmodule load cuda", "cannot read"),
    ],
)
def test_what_cannot_be_honoured_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        site.parse("mine", text)


WORK = [
    "srun python train.py",
    "time srun python example.py",
    "srun python example.py \\\n    --epochs 90",
    'python example.py\necho "finished"',
    "uv run python example.py",
    "apptainer exec --nv image.sif python3 example.py",
    "./my_program > out.txt 2>&1 &\nwait",
    "OMP_NUM_THREADS=4 Rscript fit.R",
    "cd run && matlab -batch main",
    "for i in 1 2; do\n  ./step $i\ndone",
    "cat input | ./solver",
    "RESULT=$(./solver)",
    "main() { python x.py; }\nmain",
    "python <<END\nprint(1)\nEND",
    '$LAUNCH "$PROGRAM"',
    "cp -r $TMPDIR/results $HOME",
    'eval "$(sed -n ${SLURM_ARRAY_TASK_ID}p commands.txt)"',
    "sleep 600",
    "exit 0",
]
SETUP = [
    "module purge && module load cuda/12.1 cudnn",
    'eval "$(conda shell.bash hook)"\nconda activate mine',
    'eval "$(pixi shell-hook)"\neval `spack load --sh cuda`',
    "source ~/.bashrc\n. env/bin/activate",
    "export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}\nunset DISPLAY\nulimit -s unlimited\nset -x",
    'export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)',
    "virtualenv --no-download $SLURM_TMPDIR/env\npip install --no-index -r requirements.txt",
    "tar -xf ~/data.tar -C $SLURM_TMPDIR",
    'echo "Started on $(hostname) at `date`"\nnvidia-smi',
    "tidy() { rm -rf $SCRATCH/mine; }\ntrap tidy EXIT",
    "if [ -z $X ]; then echo no X; exit 1; fi",
    "python unpack.py  # set-up",
    "python unpack.py \\\n  --fast  # set-up",
    "python unpack.py\ntrue",
]


@pytest.mark.parametrize("lines", WORK)
def test_an_examples_own_work_is_refused(lines):
    with pytest.raises(InputError, match=r"line [3-4]: .* would run in every worker"):
        site.parse("mine", f"#SBATCH -t 5\nmodule load cuda\n{lines}\n")


@pytest.mark.parametrize("lines", SETUP)
def test_set_up_is_kept(lines):
    script = "\n".join(site.parse("mine", f"#SBATCH -t 5\n{lines}\n").setup)
    assert re.sub(r"(?m)^check_setup.*\n?|; check_setup [^;]*", "", script).strip() == lines
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    ("lines", "failed"),
    [
        ("source missing.sh\nexport A=1", "source missing.sh"),
        ("cd missing; export A=1", "cd missing"),
        ("if true; then\n  cd missing\n  export A=1\nfi", "cd missing"),
        ("for a in 1; do cd missing; true; done", "cd missing"),
        ("case a in a) cd missing;; esac", "cd missing"),
        ("cd . && cd missing  # it's gone", "cd . && cd missing"),
        ("mkdir -p /dev/null/a", "mkdir -p /dev/null/a"),
        ("mkdir logs\nmkdir logs\nconda deactivate", None),
        ("cd missing || true", None),
        ("if cd missing; then true; fi", None),
        ("[ -d missing ] && cd missing", None),
        ("ls missing | grep x\nwhich missing", None),
        ("echo false > .bashrc\nsource ./.bashrc", None),
        ("cat > note <<END\ncd missing\nEND\ngrep -qx 'cd missing' note || exit 1", None),
        ("cd missing &\nwait", None),
    ],
)
def test_a_failed_line_ends_the_script(lines, failed, tmp_path):
    script = "\n".join([*site.parse("mine", lines).setup, "echo the worker"])
    said = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert said == (f"Set-up failed with exit code 1: {failed}\n" if failed else "the worker\n")


@pytest.mark.parametrize(
    ("first", "shell"),
    [
        ("#!/usr/bin/env bash --login", "/bin/bash -l"),
        ("#!/bin/bash -el", "/bin/bash -el"),
        ("#! /bin/zsh", "/bin/zsh"),
        ("# no first line", "/bin/bash"),
    ],
)
def test_the_first_line_names_the_shell(first, shell):
    assert site.parse("mine", f"{first}\nmodule load cuda").settings.get("shell", "/bin/bash") == shell


TWO = {"nodes": "2", "ntasks-per-node": "1"}


@pytest.mark.parametrize(
    ("header", "wanted", "asked"),
    [
        ({"gres": "gpu:l40s:1"}, {"gpus": 2}, {"gres": "gpu:l40s:2"}),
        ({"gres": "tmp:9,gpu:a100"}, {"gpus": 2}, {"gres": "tmp:9,gpu:a100:2"}),
        ({"gres": "gpu:4"}, {"gpus": 1}, {"gres": "gpu:1"}),
        ({"gres": "gpu:l40s:1", "mem-per-gpu": "9G"}, {"gpus": 0}, {}),
        ({"gpus-per-task": "l40s:1"}, {"gpus": 2}, {"gpus-per-task": "l40s:2"}),
        ({}, {"gpus": 1}, {"gres": "gpu:1"}),
        ({"mem-per-cpu": "1G", "ntasks": "8"}, {"memory": "4G", "cpus": 2}, {"mem": "4G", "cpus-per-task": "2"}),
        ({"tres-per-task": "cpu=4,gres/gpu:a100=1"}, {"gpus": 2}, {"tres-per-task": "cpu=4", "gres": "gpu:a100:2"}),
        ({"tres-per-task": "gres/gpu=1"}, {"gpus": 0}, {}),
        ({"gres": "shard:2"}, {"gpus": 1}, {"gres": "shard:2"}),
        ({"gres": "shard:2"}, {"gpus": 0}, {}),
        ({"gpus": "a100:2"}, {"nodes": 2}, TWO | {"cpus-per-task": "1", "gpus-per-node": "a100:2"}),
        (
            {"nodes": "4", "ntasks-per-node": "4", "cpus-per-task": "8", "gpus-per-task": "1"},
            {"nodes": 2},
            TWO | {"cpus-per-task": "32", "gpus-per-node": "4"},
        ),
        ({"gres": "gpu:1"}, {"nodes": 2, "gpus": 2, "cpus": 3}, TWO | {"cpus-per-task": "3", "gres": "gpu:2"}),
    ],
)  # fmt: skip
def test_resources_replace_the_options_that_they_would_clash_with(header, wanted, asked):
    assert resources.request(header, **wanted) == asked


@pytest.mark.parametrize(
    ("header", "seen", "counted"),
    [
        ({"tres-per-task": "gres/gpu:a100=2"}, 2, 2),
        ({"tres-per-task": "gres:gpu:1", "ntasks": "3"}, 3, 3),
        ({"gres": "shard:4"}, 1, 0),
        ({"gres": "gpu:a100_3g.20gb:1"}, 1, 1),
        ({"gres": "lscratch:10"}, 0, 0),
    ],
)
def test_cards_are_counted_however_they_are_asked_for(header, seen, counted):
    assert (resources.gpu_count(header), resources.whole_gpus(header)) == (seen, counted)


def test_the_script_keeps_the_shell_the_throttle_and_a_plugins_option(project):
    project.write(
        "site.sbatch", "#!/bin/bash -l\n#SBATCH --array=0-99%4 --gpu_cmode=shared\nmodule load cuda\n"
    )
    project.manifest(seeds="1..20")
    said = project.submit("--dry-run").splitlines()
    assert {"#!/bin/bash -l", "#SBATCH --array=0-3", "#SBATCH --gpu_cmode=shared"} < set(said)


def test_a_header_for_several_nodes_needs_the_manifests_word(project):
    project.write("site.sbatch", "#SBATCH -N2 --gpus-per-node=4\n")
    project.manifest()
    assert "Set resources.nodes" in project.submit("--dry-run", code=2)
    assert "#SBATCH --nodes=1\n" in project.submit("--dry-run", "--set", "resources.nodes=1")


@pytest.mark.parametrize("name", ["slurm", "uct-l40s", "uct-l40s-student", "uct-a100"])
def test_each_shipped_site_gives_a_script(project, name):
    project.manifest(seeds="1..190")
    said = project.submit("--dry-run", "--site", name)
    assert f"#SBATCH --array=0-{2 if 'student' in name else 99}\n" in said
    assert said.count("--job-name") == 1 and "srun" not in said


def test_slurm_makes_the_same_job_of_our_script_as_of_the_header(user):
    header = user.write("site.sbatch", """\
        #!/bin/bash
        #SBATCH -H --part l40s -t 1:30   # hours:minutes? No: minutes:seconds
        #SBATCH -c2 --cpus-per-t 3 --mem=1G -G l40s:1
        #SBATCH --mail-type=begin --mail-user me@localhost
        #SBATCH --mail-type fail --nice=7
        #SBATCH --comment="it's #1; $HOME" --requeue --no-req
        true
        #SBATCH --mem=9G
    """)  # fmt: skip
    user.manifest(seeds="1")
    ours = re.search(r"as job ([0-9]+)", user.submit())[1]
    theirs = user.cluster("sbatch", "--parsable", header)
    kept = "Partition|TimeLimit|CPUs/Task|MinMemoryNode|TresPerJob|MailUser|MailType|Nice|Requeue|Reason"
    one, other = (
        re.findall(rf"\b(?:(?:{kept})=\S+|Comment=.*)", user.cluster("scontrol", "show", "job", id))
        for id in (ours, theirs)
    )
    assert one == other and len(one) == 11


def test_an_exit_trap_runs_after_the_worker(user):
    user.write("site.sbatch", SITE + "mkdir $SLURM_SUBMIT_DIR/scratch\ntrap 'mv scratch tidied' EXIT\n")
    user.tasks(
        "def sees(run):\n    return {'loss': Path(os.environ['EXECUTIONS']).with_name('scratch').exists()}"
    )
    user.manifest("sees", "1")
    user.submit("--wait")
    until((user.path / "tidied").exists)
    assert user.results().current()[0].metrics == {"loss": 1}


def test_no_run_starts_after_a_failed_set_up_and_status_says_why(user):
    user.write("site.sbatch", SITE + "no-such-conda activate mine\nexport A=1\n")
    user.manifest(seeds="1")
    user.submit()
    user.cluster.drain()
    said = user("status")
    assert "command not found" in said and "Set-up failed with exit code 127" in said
    assert user.outcomes() == [("pending", 0, None)]
    user.write("site.sbatch", SITE)
    assert "Set-up failed" not in user("retry", "--wait")
