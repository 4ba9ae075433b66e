from backends.prompting.adapter import JOINED as JOINED
