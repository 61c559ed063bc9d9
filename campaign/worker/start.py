"""The script that starts a worker, a follow-up job or a run's process, from a frozen copy of this package.

It is run by path, so that nothing in the user's working directory can shadow a module.
"""

import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    role, *arguments = sys.argv[1:]
    if role == "run":
        from campaign.worker import runner

        runner.main(*arguments)
    elif role in ("head", "rank"):
        from campaign.worker import ranks

        getattr(ranks, role)(*arguments)
    else:
        from campaign.worker import roles

        roles.main(role, *arguments)
