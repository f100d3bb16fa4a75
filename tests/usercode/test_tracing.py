"""The audit hook that notes which files a user's code uses."""

# As on Python 3.14, sysconfig opens a file while it answers, and cannot be entered again then.
PROGRAM = """
import sysconfig
from evalsheet.usercode import tracing

def get_path(name, real=sysconfig.get_path, entered=[]):
    assert not entered
    entered.append(open("data.txt").close())
    return real(name)

sysconfig.get_config_vars()
sysconfig.get_path, touches = get_path, set()
with tracing.noting_touches(touches):
    open("data.txt").close()
print(*(f"{touch.kind} {touch.path[-8:]}" for touch in touches))
"""


def test_the_hook_does_not_enter_sysconfig_from_inside_itself(suite):
    suite.write("data.txt", "")
    assert suite.python("-c", PROGRAM).out == "read data.txt\n"
